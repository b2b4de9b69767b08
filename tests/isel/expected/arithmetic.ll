; rv32i: --march rv32i
; rv32im: --march rv32im
; rv64im: --march rv64im

define signext i32 @times_ten_plus(i32 signext %x, i32 signext %y) {
  %product = mul i32 %x, 10
  %sum = add i32 %y, %product
  ret i32 %sum
}

define signext i32 @product(i32 signext %x, i32 signext %y) {
  %product = mul i32 %x, %y
  ret i32 %product
}

define zeroext i8 @tens(i8 zeroext %x) {
  %quotient = udiv i8 %x, 10
  ret i8 %quotient
}

define signext i32 @eighth(i32 signext %x) {
  %quotient = sdiv i32 %x, 8
  ret i32 %quotient
}

define i64 @wide_sum(i64 %x, i64 %y) {
  %sum = add i64 %x, %y
  ret i64 %sum
}

define i64 @dense_constant() {
  ret i64 -4658895280553007687
}
