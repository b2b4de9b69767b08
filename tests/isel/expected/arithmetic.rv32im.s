	.attribute	arch, "rv32i2p1_m2p0_zmmul1p0"
	.attribute	stack_align, 16
	.option	relax

	.text
	.globl	times_ten_plus
	.p2align	2
	.type	times_ten_plus, @function
times_ten_plus:
	.cfi_startproc
	slli	a2, a0, 2
	add	a0, a0, a2
	slli	a0, a0, 1
	add	a0, a1, a0
	ret
	.cfi_endproc
	.size	times_ten_plus, .-times_ten_plus

	.globl	product
	.p2align	2
	.type	product, @function
product:
	.cfi_startproc
	mul	a0, a0, a1
	ret
	.cfi_endproc
	.size	product, .-product

	.globl	tens
	.p2align	2
	.type	tens, @function
tens:
	.cfi_startproc
	lui	a1, 0x19a00
	mulhu	a0, a1, a0
	ret
	.cfi_endproc
	.size	tens, .-tens

	.globl	eighth
	.p2align	2
	.type	eighth, @function
eighth:
	.cfi_startproc
	srai	a1, a0, 31
	srli	a1, a1, 29
	add	a0, a0, a1
	srai	a0, a0, 3
	ret
	.cfi_endproc
	.size	eighth, .-eighth

	.globl	wide_sum
	.p2align	2
	.type	wide_sum, @function
wide_sum:
	.cfi_startproc
	add	a1, a1, a3
	add	a4, a0, a2
	sltu	a2, a4, a0
	add	a1, a1, a2
	mv	a0, a4
	ret
	.cfi_endproc
	.size	wide_sum, .-wide_sum

	.globl	dense_constant
	.p2align	2
	.type	dense_constant, @function
dense_constant:
	.cfi_startproc
	lui	a0, 0x1ce4e
	addi	a0, a0, 1465
	lui	a1, 0xbf584
	addi	a1, a1, 1901
	ret
	.cfi_endproc
	.size	dense_constant, .-dense_constant

	.section	.note.GNU-stack,"",@progbits
