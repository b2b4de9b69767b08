	.attribute	arch, "rv32i2p1_m2p0_c2p0_zmmul1p0"
	.attribute	stack_align, 16
	.option	relax

	.text
	.globl	report
	.p2align	1
	.type	report, @function
report:
	.cfi_startproc
	addi	sp, sp, -16
	.cfi_def_cfa_offset	16
	sw	ra, 12(sp)
	sw	s0, 8(sp)
	.cfi_offset	ra, -4
	.cfi_offset	s0, -8
	li	s0, 0
.LB0_1:
	lbu	a2, 0(a0)
	add	s0, s0, a2
	addi	a0, a0, 1
	bne	a0, a1, .LB0_1
	lui	a0, %hi(total)
	sw	s0, %lo(total)(a0)
	lui	a0, %hi(.Lformat)
	addi	a0, a0, %lo(.Lformat)
	mv	a1, s0
	call	printf
	mv	a0, s0
	lw	ra, 12(sp)
	lw	s0, 8(sp)
	.cfi_restore	ra
	.cfi_restore	s0
	addi	sp, sp, 16
	.cfi_def_cfa_offset	0
	ret
	.cfi_endproc
	.size	report, .-report

	.section	.bss,"aw",@nobits
	.globl	total
	.p2align	2
	.type	total, @object
total:
	.zero	4
	.size	total, .-total

	.section	.rodata,"a",@progbits
	.type	.Lformat, @object
.Lformat:
	.ascii	"%d\n\000"
	.size	.Lformat, .-.Lformat

	.section	.note.GNU-stack,"",@progbits
