# A toolchain file: rvopt compiles and assembles for a 32-bit microcontroller with floating point.
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_SYSTEM_PROCESSOR riscv32)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY) # Nothing links without a linker script.

foreach(language C ASM)
  set(CMAKE_${language}_COMPILER rvopt-cc)
  set(CMAKE_${language}_FLAGS_INIT "--no-fallback -march=rv32imafc -mabi=ilp32f")
endforeach()
