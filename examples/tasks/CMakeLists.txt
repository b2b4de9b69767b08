cmake_minimum_required(VERSION 3.21)
project(tasks C ASM)

add_executable(tasks start.S scheduler.c machine.c main.c)
target_compile_options(tasks PRIVATE -Wall -Wextra -ffreestanding -ffunction-sections -fdata-sections)
target_link_options(tasks PRIVATE -fuse-ld=lld -nostdlib -Wl,--gc-sections -T ${CMAKE_SOURCE_DIR}/virt.ld)
set_target_properties(tasks PROPERTIES LINK_DEPENDS ${CMAKE_SOURCE_DIR}/virt.ld)

add_custom_target(run qemu-system-riscv32 -machine virt -bios none -nographic -kernel $<TARGET_FILE:tasks>
                  USES_TERMINAL)
