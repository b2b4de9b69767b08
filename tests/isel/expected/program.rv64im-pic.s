	.attribute	arch, "rv64i2p1_m2p0_zmmul1p0"
	.attribute	stack_align, 16
	.option	relax

	.text
	.globl	report
	.p2align	2
	.type	report, @function
report:
	.cfi_startproc
	addi	sp, sp, -16
	.cfi_def_cfa_offset	16
	sd	ra, 8(sp)
	.cfi_offset	ra, -8
	mv	a2, a1
	addi	a1, a2, -1
	sub	a1, a1, a0
	li	a3, 3
	bgeu	a3, a1, .LB0_4
	andi	a1, a1, -4
	add	a3, a0, a1
	li	a1, 0
.LB0_2:
	lbu	a4, 2(a0)
	lbu	a5, 3(a0)
	lbu	a6, 1(a0)
	add	a4, a4, a5
	lbu	a5, 0(a0)
	addi	a0, a0, 4
	add	a1, a1, a5
	add	a1, a6, a1
	add	a1, a4, a1
	beq	a0, a3, .LB0_5
	lbu	a4, 2(a0)
	lbu	a5, 3(a0)
	lbu	a6, 1(a0)
	add	a4, a4, a5
	lbu	a5, 0(a0)
	addi	a0, a0, 4
	add	a1, a1, a5
	add	a1, a6, a1
	add	a1, a4, a1
	bne	a0, a3, .LB0_2
	j	.LB0_5
.LB0_4:
	li	a1, 0
.LB0_5:
	lbu	a3, 0(a0)
	addi	a0, a0, 1
	addw	a1, a1, a3
	beq	a0, a2, .LB0_9
	lbu	a3, 0(a0)
	addi	a0, a0, 1
	addw	a1, a1, a3
	beq	a0, a2, .LB0_9
	lbu	a3, 0(a0)
	addi	a0, a0, 1
	addw	a1, a1, a3
	beq	a0, a2, .LB0_9
	lbu	a3, 0(a0)
	addi	a0, a0, 1
	addw	a1, a1, a3
	bne	a0, a2, .LB0_5
.LB0_9:
	sd	a1, 0(sp)
.LB0_x1:
	auipc	a0, %got_pcrel_hi(total)
	ld	a0, %pcrel_lo(.LB0_x1)(a0)
	sw	a1, 0(a0)
.LB0_x2:
	auipc	a0, %pcrel_hi(.Lformat)
	addi	a0, a0, %pcrel_lo(.LB0_x2)
	call	printf
	ld	a0, 0(sp)
	ld	ra, 8(sp)
	.cfi_restore	ra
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
