	.attribute	arch, "rv64i2p1_m2p0_zmmul1p0"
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
	addw	a0, a1, a0
	ret
	.cfi_endproc
	.size	times_ten_plus, .-times_ten_plus

	.globl	product
	.p2align	2
	.type	product, @function
product:
	.cfi_startproc
	mulw	a0, a0, a1
	ret
	.cfi_endproc
	.size	product, .-product

	.globl	tens
	.p2align	2
	.type	tens, @function
tens:
	.cfi_startproc
	li	a1, 205
	slli	a1, a1, 53
	mulhu	a0, a1, a0
	ret
	.cfi_endproc
	.size	tens, .-tens

	.globl	eighth
	.p2align	2
	.type	eighth, @function
eighth:
	.cfi_startproc
	srli	a1, a0, 61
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
	add	a0, a0, a1
	ret
	.cfi_endproc
	.size	wide_sum, .-wide_sum

	.globl	dense_constant
	.p2align	2
	.type	dense_constant, @function
dense_constant:
	.cfi_startproc
.LB5_x1:
	auipc	a0, %pcrel_hi(.LB_bf58476d1ce4e5b9)
	ld	a0, %pcrel_lo(.LB5_x1)(a0)
	ret
	.cfi_endproc
	.size	dense_constant, .-dense_constant

	.section	.rodata.cst8,"aM",@progbits,8
	.p2align	3
	.type	.LB_bf58476d1ce4e5b9, @object
.LB_bf58476d1ce4e5b9:
	.ascii	"\271\345\344\034mGX\277"
	.size	.LB_bf58476d1ce4e5b9, .-.LB_bf58476d1ce4e5b9

	.section	.note.GNU-stack,"",@progbits
