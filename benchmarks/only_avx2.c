/* Hides AVX-512 from this process, so that libraries with no switch for it choose their AVX2 code.
 * Linux can make each CPUID instruction fault; the handler gives the real answer less those features. */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

static const unsigned AVX512_EBX = 0xdc230000, AVX512_ECX = 0x5842, AMX_AND_AVX512_EDX = 0x03c0010c;
static const unsigned AVX_VNNI = 1 << 4, AVX512_BF16 = 1 << 5;
static int keeps_vnni;

static void answer(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    const unsigned char *code = (const unsigned char *)registers[REG_RIP];
    unsigned leaf = registers[REG_RAX], subleaf = registers[REG_RCX], a, b, c, d;
    if (info->si_code != SI_KERNEL || code[0] != 0x0f || code[1] != 0xa2) {
        signal(number, SIG_DFL);
        return;
    }
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 1);
    __cpuid_count(leaf, subleaf, a, b, c, d);
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0);
    if (leaf == 7 && subleaf == 0) b &= ~AVX512_EBX, c &= ~AVX512_ECX, d &= ~AMX_AND_AVX512_EDX;
    if (leaf == 7 && subleaf == 1) a &= ~(AVX512_BF16 | (keeps_vnni ? 0 : AVX_VNNI));
    registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
    registers[REG_RIP] += 2;
}

/* 0 if it worked. */
long hide_avx512(int has_vnni) {
    struct sigaction action = {.sa_sigaction = answer, .sa_flags = SA_SIGINFO};
    keeps_vnni = has_vnni;
    sigaction(SIGSEGV, &action, 0);
    return syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0);
}
