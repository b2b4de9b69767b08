RVOPT = rvopt
# rustc makes IR for the host, which must be a 64-bit one, and rvopt retargets it.
RUSTFLAGS = --crate-type lib -O -C panic=abort -C no-vectorize-loops -C no-vectorize-slp

checksum: main.c checksum.o
	$(RVOPT) cc -O2 main.c checksum.o -o $@

checksum.o: checksum.ll
	$(RVOPT) compile checksum.ll --march rv64gc -o $@

checksum.ll: checksum.rs
	rustc $(RUSTFLAGS) --emit llvm-ir checksum.rs -o $@

clean:
	rm -f checksum checksum.o checksum.ll

.PHONY: clean
