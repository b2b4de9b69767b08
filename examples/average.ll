; The mean of three bytes, rounded to the nearest.
define zeroext i8 @average(i8 zeroext %a, i8 zeroext %b, i8 zeroext %c) {
  %x = zext i8 %a to i32
  %y = zext i8 %b to i32
  %z = zext i8 %c to i32
  %xy = add i32 %x, %y
  %sum = add i32 %xy, %z
  %rounded = add i32 %sum, 1
  %mean = udiv i32 %rounded, 3
  %result = trunc i32 %mean to i8
  ret i8 %result
}
