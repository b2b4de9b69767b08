; rv32im: --march rv32im
; rv64-extensions: --march rv64imc_zba_zbb_zbs_zicond

define signext i32 @rotate(i32 signext %x) {
  %left = shl i32 %x, 7
  %right = lshr i32 %x, 25
  %both = or i32 %right, %left
  ret i32 %both
}

define signext i32 @merge(i32 signext %mask, i32 signext %x, i32 signext %y) {
  %others = xor i32 %mask, -1
  %from_x = and i32 %x, %mask
  %from_y = and i32 %others, %y
  %merged = or i32 %from_x, %from_y
  ret i32 %merged
}

define signext i32 @larger(i32 signext %x, i32 signext %y) {
  %less = icmp slt i32 %x, %y
  %larger = select i1 %less, i32 %y, i32 %x
  ret i32 %larger
}

define signext i32 @unless(i1 zeroext %drop, i32 signext %x) {
  %kept = select i1 %drop, i32 0, i32 %x
  ret i32 %kept
}

define signext i32 @element(ptr %table, i32 signext %index) {
  %wide = zext i32 %index to i64
  %address = getelementptr i32, ptr %table, i64 %wide
  %value = load i32, ptr %address
  ret i32 %value
}
