// Runs a Cortex-M0+'s common instructions on rp2040py's own registers and memory.
//
// It stops before anything else, such as an exception or an access to a peripheral, and
// rp2040py executes that one instruction. The cycle counts are rp2040py's, so a chip's
// clock reads the same with or without this file.
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef struct {
    uint8_t *rom, *flash, *ram;
} memory_t;

// The same fields as _State in chip.py.
typedef struct {
    uint32_t *registers;
    memory_t memory;
    uint32_t apsr, primask, has_sent_event;
    uint32_t spinlocks, dividend, divisor, quotient, remainder, divider_status;
} state_t;

enum { SP = 13, LR, PC };
enum { ROM_BYTES = 16 << 10, FLASH_BYTES = 16 << 20, RAM_BYTES = 264 << 10 };
#define FLASH 0x10000000u
#define RAM 0x20000000u
#define TIMERAWH 0x40054024u
#define TIMERAWL 0x40054028u
#define SIO 0xD0000000u
#define CPUID SIO
#define CYCLE_NS 8

static inline uint8_t *in_ram(memory_t m, uint32_t at, uint32_t size) {
    return at - RAM <= RAM_BYTES - size ? m.ram + (at - RAM) : NULL;
}

static inline const uint8_t *in_memory(memory_t m, uint32_t at, uint32_t size) {
    if (at - RAM <= RAM_BYTES - size) return m.ram + (at - RAM);
    if (at - FLASH <= FLASH_BYTES - size) return m.flash + (at - FLASH);
    return at <= ROM_BYTES - size ? m.rom + at : NULL;
}

static void divide(state_t *s, bool is_signed) {
    int64_t dividend = is_signed ? (int64_t)(int32_t)s->dividend : s->dividend;
    int64_t divisor = is_signed ? (int64_t)(int32_t)s->divisor : s->divisor;
    s->quotient = divisor ? dividend / divisor : dividend < 0 ? 1 : -1;
    s->remainder = divisor ? dividend % divisor : dividend;
    s->divider_status = 3;
}

// MicroPython takes a spinlock for each allocation, and divides in SIO.
static bool read_sio(state_t *s, uint32_t offset, uint32_t *value) {
    if (offset - 0x100 < 0x80) {
        uint32_t lock = 1u << (offset - 0x100) / 4;
        *value = lock & ~s->spinlocks;
        s->spinlocks |= lock;
        return true;
    }
    switch (offset) {
    case 0x5C: *value = s->spinlocks; return true;
    case 0x60: case 0x68: *value = s->dividend; return true;
    case 0x64: case 0x6C: *value = s->divisor; return true;
    case 0x70: *value = s->quotient; s->divider_status &= ~2; return true;
    case 0x74: *value = s->remainder; return true;
    case 0x78: *value = s->divider_status; return true;
    }
    return false;
}

static bool write_sio(state_t *s, uint32_t offset, uint32_t value) {
    if (offset - 0x100 < 0x80) {
        s->spinlocks &= ~(1u << (offset - 0x100) / 4);
        return true;
    }
    switch (offset) {
    case 0x60: case 0x68: s->dividend = value; divide(s, offset & 8); return true;
    case 0x64: case 0x6C: s->divisor = value; divide(s, offset & 8); return true;
    case 0x70: s->quotient = value; s->divider_status = 3; return true;
    case 0x74: s->remainder = value; s->divider_status = 3; return true;
    }
    return false;
}

#define NZ(value) (negative = nonzero = (value))
#define ADD(a, b, carry_in) ({ \
    uint32_t x = (a), y = (b); \
    uint64_t sum = (uint64_t)x + y + (carry_in); \
    carry = sum >> 32; \
    overflow = (~(x ^ y) & (x ^ (uint32_t)sum)) >> 31; \
    NZ((uint32_t)sum); })
#define SUB(a, b) ADD(a, ~(uint32_t)(b), 1)
// A shift by 0 leaves the carry alone, and one by 33 or more is the same as by 33.
#define LSL(value, by) ({ \
    uint64_t wide = (uint64_t)(value) << (by); \
    if (by) carry = wide >> 32 & 1; \
    NZ((uint32_t)wide); })
#define SHIFT_RIGHT(wide, by) ({ \
    if (by) carry = (wide) >> ((by) - 1) & 1; \
    NZ((uint32_t)((wide) >> (by))); })
#define LSR(value, by) SHIFT_RIGHT((uint64_t)(value), by)
#define ASR(value, by) SHIFT_RIGHT((int64_t)(int32_t)(value), by)

#define LOAD(type, target, address) { \
    type value; \
    at = (address); \
    const uint8_t *from = in_memory(m, at, sizeof value); \
    if (at % sizeof value) goto stop; \
    if (from) { \
        memcpy(&value, from, sizeof value); \
        target = value; \
        cycles += 1; \
    } else if (sizeof value == 4 && (at == TIMERAWL || at == TIMERAWH)) { \
        uint64_t us = (timer_ns + cycles * CYCLE_NS) / 1000; \
        target = at == TIMERAWL ? us : us >> 32; \
        cycles += 3; \
    } else if (at == CPUID) { \
        target = 0; \
    } else if (sizeof value != 4 || !read_sio(s, at - SIO, &target)) goto stop; \
    break; }
#define STORE(type, source, address) { \
    type value = source; \
    at = (address); \
    uint8_t *to = in_ram(m, at, sizeof value); \
    if (at % sizeof value) goto stop; \
    if (to) { \
        memcpy(to, &value, sizeof value); \
        cycles += 1; \
    } else if (sizeof value != 4 || !write_sio(s, at - SIO, value)) goto stop; \
    break; }
#define EACH_LISTED(i) \
    for (uint32_t left = op & 255, i; left && (i = __builtin_ctz(left), 1); left &= left - 1)
// Code is taken not to run or branch off the end of its memory, so only jumps are checked.
#define FOLLOW(address) { \
    const uint8_t *target = in_memory(m, address, 4); \
    if (!target) { pc = address; goto stop; } \
    origin = (uintptr_t)target - (address); }
#define JUMP(address, extra) { next = (address) & ~1u; cycles += extra; FOLLOW(next) break; }
#define BRANCH(offset) { next = pc + 4 + (offset); cycles++; break; }
#define BRANCH_IF(condition) { if (condition) BRANCH((int8_t)op * 2) break; }
#define IS_EXCEPTION_RETURN(address) ((address) >> 28 == 15)

// The fields of an instruction.
#define R0 r[op & 7]
#define R3 r[op >> 3 & 7]
#define R6 r[op >> 6 & 7]
#define R8 r[op >> 8 & 7]
#define IMM3 (op >> 6 & 7)
#define IMM5 (op >> 6 & 31)
#define IMM8 (op & 255)
#define HIGH_D ((op >> 4 & 8) | (op & 7))
#define HIGH_M (op >> 3 & 15)
#define AMOUNT ((R3 & 255) > 33 ? 33 : R3 & 255)
// The cases of the instructions whose first five, seven or eight bits are given.
#define OP5(bits) case (bits) << 5 ... ((bits) << 5) + 31
#define OP7(bits) case (bits) << 3 ... ((bits) << 3) + 7
#define OP8(bits) case (bits) << 2 ... ((bits) << 2) + 3

static inline uint32_t count_bits(uint32_t list) {
    list -= list >> 1 & 0x555;
    list = (list & 0x333) + (list >> 2 & 0x333);
    return (list + (list >> 4) + (list >> 8)) & 15;
}

// Runs for `budget_ns`, and returns how long it ran, which is less if it had to stop.
// `timer_ns` is the timer's count, and `is_pending` says that an interrupt waits.
double run(state_t *s, double budget_ns, double timer_ns, bool is_pending) {
    const memory_t m = s->memory;
    uint32_t r[16], pc, next, at, op;
    memcpy(r, s->registers, sizeof r);
    int32_t negative = s->apsr;
    uint32_t nonzero = ~s->apsr >> 30 & 1;
    uint32_t carry = s->apsr >> 29 & 1, overflow = s->apsr >> 28 & 1;
    int64_t cycles = 0, budget = budget_ns / CYCLE_NS;
    budget += budget * CYCLE_NS < budget_ns;

    // The address in this process of the chip's address 0, as seen from the running code.
    uintptr_t origin;
    pc = r[PC] & ~1u;
    FOLLOW(pc)
    for (; cycles < budget; pc = next, cycles++) {
        const uint16_t *code = (const uint16_t *)(origin + pc);
        op = code[0];
        next = pc + 2;
        switch (op >> 6) {
        OP5(0x00): R0 = LSL(R3, IMM5); break;
        OP5(0x01): R0 = LSR(R3, IMM5 ?: 32); break;
        OP5(0x02): R0 = ASR(R3, IMM5 ?: 32); break;
        OP7(0x0C): R0 = ADD(R3, R6, 0); break;
        OP7(0x0D): R0 = SUB(R3, R6); break;
        OP7(0x0E): R0 = ADD(R3, IMM3, 0); break;
        OP7(0x0F): R0 = SUB(R3, IMM3); break;
        OP5(0x04): R8 = NZ(IMM8); break;
        OP5(0x05): SUB(R8, IMM8); break;
        OP5(0x06): R8 = ADD(R8, IMM8, 0); break;
        OP5(0x07): R8 = SUB(R8, IMM8); break;
        case 0x100: R0 = NZ(R0 & R3); break;
        case 0x101: R0 = NZ(R0 ^ R3); break;
        case 0x102: R0 = LSL(R0, AMOUNT); break;
        case 0x103: R0 = LSR(R0, AMOUNT); break;
        case 0x104: R0 = ASR(R0, AMOUNT); break;
        case 0x105: R0 = ADD(R0, R3, carry); break;
        case 0x106: R0 = ADD(R0, ~R3, carry); break;
        case 0x107: // ROR
            at = R3 & 255;
            R0 = NZ(R0 >> (at & 31) | R0 << (-at & 31));
            if (at) carry = R0 >> 31;
            break;
        case 0x108: NZ(R0 & R3); break;
        case 0x109: R0 = SUB(0, R3); break;
        case 0x10A: SUB(R0, R3); break;
        case 0x10B: ADD(R0, R3, 0); break;
        case 0x10C: R0 = NZ(R0 | R3); break;
        case 0x10D: R0 = NZ(R0 * R3); break;
        case 0x10E: R0 = NZ(R0 & ~R3); break;
        case 0x10F: R0 = NZ(~R3); break;
        OP8(0x44): OP8(0x46): // ADD and MOV of any registers
            r[PC] = pc + 4;
            at = r[HIGH_M] + (op & 0x200 ? 0 : r[HIGH_D]);
            if (HIGH_D == PC) JUMP(at, 1)
            r[HIGH_D] = HIGH_D == SP ? at & ~3u : at;
            break;
        OP8(0x45): r[PC] = pc + 4; SUB(r[HIGH_D], r[HIGH_M]); break;
        OP8(0x47): // BX and BLX
            at = r[HIGH_M];
            if (HIGH_M == PC || IS_EXCEPTION_RETURN(at)) goto stop;
            if (op & 0x80) r[LR] = next | 1;
            JUMP(at, 1)
        OP5(0x09): LOAD(uint32_t, R8, (pc & ~3u) + 4 + IMM8 * 4)
        OP7(0x28): STORE(uint32_t, R0, R3 + R6)
        OP7(0x29): STORE(uint16_t, R0, R3 + R6)
        OP7(0x2A): STORE(uint8_t, R0, R3 + R6)
        OP7(0x2B): LOAD(int8_t, R0, R3 + R6)
        OP7(0x2C): LOAD(uint32_t, R0, R3 + R6)
        OP7(0x2D): LOAD(uint16_t, R0, R3 + R6)
        OP7(0x2E): LOAD(uint8_t, R0, R3 + R6)
        OP7(0x2F): LOAD(int16_t, R0, R3 + R6)
        OP5(0x0C): STORE(uint32_t, R0, R3 + IMM5 * 4)
        OP5(0x0D): LOAD(uint32_t, R0, R3 + IMM5 * 4)
        OP5(0x0E): STORE(uint8_t, R0, R3 + IMM5)
        OP5(0x0F): LOAD(uint8_t, R0, R3 + IMM5)
        OP5(0x10): STORE(uint16_t, R0, R3 + IMM5 * 2)
        OP5(0x11): LOAD(uint16_t, R0, R3 + IMM5 * 2)
        OP5(0x12): STORE(uint32_t, R8, r[SP] + IMM8 * 4)
        OP5(0x13): LOAD(uint32_t, R8, r[SP] + IMM8 * 4)
        OP5(0x14): R8 = (pc & ~3u) + 4 + IMM8 * 4; break;
        OP5(0x15): R8 = r[SP] + IMM8 * 4; break;
        OP8(0xB0): r[SP] += (op & 0x80 ? -4 : 4) * (op & 127); break;
        case 0x2C8: R0 = (int16_t)R3; break;
        case 0x2C9: R0 = (int8_t)R3; break;
        case 0x2CA: R0 = (uint16_t)R3; break;
        case 0x2CB: R0 = (uint8_t)R3; break;
        case 0x2E8: R0 = __builtin_bswap32(R3); break;
        case 0x2E9: R0 = (R3 & 0xFF00FF00) >> 8 | (R3 & 0x00FF00FF) << 8; break;
        OP7(0x5A): { // PUSH
            uint32_t size = 4 * count_bits(op & 511);
            uint32_t *to = (uint32_t *)in_ram(m, r[SP] - size, size);
            if (!to) goto stop;
            EACH_LISTED(i) *to++ = r[i], cycles++;
            if (op & 256) *to = r[LR];
            r[SP] -= size;
            break;
        }
        OP7(0x5E): { // POP
            uint32_t size = 4 * count_bits(op & 511);
            const uint32_t *from = (uint32_t *)in_ram(m, r[SP], size);
            if (!from || (op & 256 && IS_EXCEPTION_RETURN(from[size / 4 - 1]))) goto stop;
            EACH_LISTED(i) r[i] = *from++, cycles++;
            r[SP] += size;
            if (op & 256) JUMP(*from, 2)
            break;
        }
        OP5(0x18): { // STMIA
            uint32_t size = 4 * count_bits(IMM8);
            uint32_t *to = (uint32_t *)in_ram(m, R8, size);
            if (!to || R8 % 4) goto stop;
            EACH_LISTED(i) *to++ = r[i], cycles++;
            R8 += size;
            break;
        }
        OP5(0x19): { // LDMIA
            uint32_t size = 4 * count_bits(IMM8);
            const uint32_t *from = (const uint32_t *)in_memory(m, R8, size);
            if (!from || R8 % 4) goto stop;
            R8 += size;
            EACH_LISTED(i) r[i] = *from++, cycles++;
            break;
        }
        case 0x2D9: // CPSID and CPSIE
            if (is_pending || (op | 16) != 0xB672) goto stop;
            s->primask = op >> 4 & 1;
            break;
        OP8(0xD0): BRANCH_IF(!nonzero)
        OP8(0xD1): BRANCH_IF(nonzero)
        OP8(0xD2): BRANCH_IF(carry)
        OP8(0xD3): BRANCH_IF(!carry)
        OP8(0xD4): BRANCH_IF(negative < 0)
        OP8(0xD5): BRANCH_IF(negative >= 0)
        OP8(0xD6): BRANCH_IF(overflow)
        OP8(0xD7): BRANCH_IF(!overflow)
        OP8(0xD8): BRANCH_IF(carry && nonzero)
        OP8(0xD9): BRANCH_IF(!carry || !nonzero)
        OP8(0xDA): BRANCH_IF((negative < 0) == overflow)
        OP8(0xDB): BRANCH_IF((negative < 0) != overflow)
        OP8(0xDC): BRANCH_IF(nonzero && (negative < 0) == overflow)
        OP8(0xDD): BRANCH_IF(!nonzero || (negative < 0) != overflow)
        OP8(0xBF): // NOP and SEV
            if (op == 0xBF40) s->has_sent_event = 1;
            else if (op != 0xBF00) goto stop;
            break;
        OP5(0x1C): BRANCH((int32_t)(op << 21) >> 20)
        OP5(0x1E): { // The instructions of 32 bits.
            uint32_t low = code[1];
            next += 2;
            if ((low & 0xF800) == 0xF800) { // BL, to within 4 MiB
                r[LR] = next | 1;
                JUMP(next + ((int32_t)(op << 21) >> 9) + (low & 0x7FF) * 2, 2)
            } else if (op == 0xF3EF && (low & 0xF0FF) == 0x8010) { // MRS
                r[low >> 8 & 15] = s->primask;
            } else if (op >> 4 == 0xF38 && low == 0x8810 && !is_pending) { // MSR
                s->primask = r[op & 15] & 1;
            } else if (op != 0xF3BF) { // Barriers do nothing.
                goto stop;
            }
            cycles += 2;
            break;
        }
        default: goto stop;
        }
    }
stop:
    r[PC] = pc;
    memcpy(s->registers, r, sizeof r);
    s->apsr = (uint32_t)(negative < 0) << 31 | !nonzero << 30 | carry << 29 | overflow << 28;
    return cycles * CYCLE_NS;
}
