	.attribute	arch, "rv32i2p1_m2p0_zmmul1p0"
	.attribute	stack_align, 16
	.option	relax

	.text
	.globl	rotate
	.p2align	2
	.type	rotate, @function
rotate:
	.cfi_startproc
	slli	a1, a0, 7
	srli	a0, a0, 25
	add	a0, a1, a0
	ret
	.cfi_endproc
	.size	rotate, .-rotate

	.globl	merge
	.p2align	2
	.type	merge, @function
merge:
	.cfi_startproc
	xor	a1, a1, a2
	and	a0, a0, a1
	xor	a0, a2, a0
	ret
	.cfi_endproc
	.size	merge, .-merge

	.globl	larger
	.p2align	2
	.type	larger, @function
larger:
	.cfi_startproc
	bge	a0, a1, .LB2_2
	mv	a0, a1
.LB2_2:
	ret
	.cfi_endproc
	.size	larger, .-larger

	.globl	unless
	.p2align	2
	.type	unless, @function
unless:
	.cfi_startproc
	addi	a0, a0, -1
	and	a0, a1, a0
	ret
	.cfi_endproc
	.size	unless, .-unless

	.globl	element
	.p2align	2
	.type	element, @function
element:
	.cfi_startproc
	slli	a1, a1, 2
	add	a0, a0, a1
	lw	a0, 0(a0)
	ret
	.cfi_endproc
	.size	element, .-element

	.section	.note.GNU-stack,"",@progbits
