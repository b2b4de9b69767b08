	.ifndef	.gasversion.
	.attribute	arch, "rv64i2p1_m2p0_c2p0_zicond1p0_zmmul1p0_zca1p0_zba1p0_zbb1p0_zbs1p0"
	.else
	.attribute	arch, "rv64i2p1_m2p0_c2p0_zmmul1p0_zba1p0_zbb1p0_zbs1p0"
	.endif
	.attribute	stack_align, 16
	.option	relax

	.text
	.globl	rotate
	.p2align	2
	.type	rotate, @function
rotate:
	.cfi_startproc
	roriw	a0, a0, 25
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
	xor	a0, a0, a2
	ret
	.cfi_endproc
	.size	merge, .-merge

	.globl	larger
	.p2align	2
	.type	larger, @function
larger:
	.cfi_startproc
	max	a0, a0, a1
	ret
	.cfi_endproc
	.size	larger, .-larger

	.globl	unless
	.p2align	2
	.type	unless, @function
unless:
	.cfi_startproc
	.insn	r 0x33, 7, 7, a0, a1, a0	# czero.nez a0, a1, a0
	ret
	.cfi_endproc
	.size	unless, .-unless

	.globl	element
	.p2align	2
	.type	element, @function
element:
	.cfi_startproc
	sh2add.uw	a0, a1, a0
	lw	a0, 0(a0)
	ret
	.cfi_endproc
	.size	element, .-element

	.section	.note.GNU-stack,"",@progbits
