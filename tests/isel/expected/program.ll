; rv32imc-size: --march rv32imc --objective size
; rv64im-pic: --march rv64im -fPIC

@total = global i32 0
@format = private constant [4 x i8] c"%d\0A\00"

declare signext i32 @printf(ptr, ...)

define signext i32 @report(ptr %bytes, ptr %end) {
entry:
  br label %loop
loop:
  %at = phi ptr [ %bytes, %entry ], [ %next, %loop ]
  %sum = phi i32 [ 0, %entry ], [ %more, %loop ]
  %byte = load i8, ptr %at
  %wide = zext i8 %byte to i32
  %more = add i32 %sum, %wide
  %next = getelementptr i8, ptr %at, i32 1
  %done = icmp eq ptr %next, %end
  br i1 %done, label %exit, label %loop
exit:
  store i32 %more, ptr @total
  %printed = call i32 (ptr, ...) @printf(ptr @format, i32 signext %more)
  ret i32 %more
}
