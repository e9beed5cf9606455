//! The encoding of each vector instruction, for both instruction sets and both widths of lane.

use iced_x86::Code::{self, *};

use crate::cpu::legalize::Opcode;

/// For AVX2 with 32-bit and 64-bit lanes, and then for AVX-512.
pub type Codes = [Code; 4];

const fn untyped(avx2: Code, avx512: Code) -> Codes {
    [avx2, avx2, avx512, avx512]
}

pub const LOAD: Codes = untyped(VEX_Vmovups_ymm_ymmm256, EVEX_Vmovups_zmm_k1z_zmmm512);
pub const STORE: Codes =
    [VEX_Vmovups_ymmm256_ymm, VEX_Vmovups_ymmm256_ymm, EVEX_Vmovups_zmmm512_k1z_zmm, EVEX_Vmovupd_zmmm512_k1z_zmm];
pub const LOAD_FIRST: Codes =
    [VEX_Vmovss_xmm_m32, VEX_Vmovsd_xmm_m64, EVEX_Vmovss_xmm_k1z_m32, EVEX_Vmovsd_xmm_k1z_m64];
pub const ADD_FIRST: Codes = [
    VEX_Vaddss_xmm_xmm_xmmm32,
    VEX_Vaddsd_xmm_xmm_xmmm64,
    EVEX_Vaddss_xmm_k1z_xmm_xmmm32_er,
    EVEX_Vaddsd_xmm_k1z_xmm_xmmm64_er,
];
pub const FIRST_TO_GENERAL: Codes = untyped(VEX_Vmovq_rm64_xmm, EVEX_Vmovq_rm64_xmm);
pub const WIDEN_FLOATS: Codes = untyped(VEX_Vcvtps2pd_ymm_xmmm128, EVEX_Vcvtps2pd_zmm_k1z_ymmm256b32_sae);
pub const NARROW_FLOATS: Codes = untyped(VEX_Vcvtpd2ps_xmm_ymmm256, EVEX_Vcvtpd2ps_ymm_k1z_zmmm512b64_er);
pub const PERMUTE: Codes = untyped(VEX_Vpermps_ymm_ymm_ymmm256, EVEX_Vpermps_zmm_k1z_zmm_zmmm512b32);
pub const LOAD_SOME: Codes = [
    VEX_Vmaskmovps_ymm_ymm_m256,
    VEX_Vmaskmovpd_ymm_ymm_m256,
    EVEX_Vmovups_zmm_k1z_zmmm512,
    EVEX_Vmovupd_zmm_k1z_zmmm512,
];
pub const STORE_FIRST: Codes = [VEX_Vmovss_m32_xmm, VEX_Vmovsd_m64_xmm, EVEX_Vmovss_m32_k1_xmm, EVEX_Vmovsd_m64_k1_xmm];
pub const BROADCAST: Codes = [
    VEX_Vbroadcastss_ymm_m32,
    VEX_Vbroadcastsd_ymm_m64,
    EVEX_Vbroadcastss_zmm_k1z_xmmm32,
    EVEX_Vbroadcastsd_zmm_k1z_xmmm64,
];
pub const WIDEN_BYTES: Codes =
    [VEX_Vpmovzxbd_ymm_xmmm64, VEX_Vpmovzxbq_ymm_xmmm32, EVEX_Vpmovzxbd_zmm_k1z_xmmm128, EVEX_Vpmovzxbq_zmm_k1z_xmmm64];
/// To a general register for AVX2, and to a mask register for AVX-512.
pub const TOP_BITS: Codes = [VEX_Vmovmskps_r32_ymm, VEX_Vmovmskpd_r32_ymm, EVEX_Vpmovd2m_kr_zmm, EVEX_Vpmovq2m_kr_zmm];
/// The first factor is overwritten, and the second may be in memory.
pub const MUL_ADD_132: Codes = [
    VEX_Vfmadd132ps_ymm_ymm_ymmm256,
    VEX_Vfmadd132pd_ymm_ymm_ymmm256,
    EVEX_Vfmadd132ps_zmm_k1z_zmm_zmmm512b32_er,
    EVEX_Vfmadd132pd_zmm_k1z_zmm_zmmm512b64_er,
];
/// The first factor is overwritten, and the addend may be in memory.
pub const MUL_ADD_213: Codes = [
    VEX_Vfmadd213ps_ymm_ymm_ymmm256,
    VEX_Vfmadd213pd_ymm_ymm_ymmm256,
    EVEX_Vfmadd213ps_zmm_k1z_zmm_zmmm512b32_er,
    EVEX_Vfmadd213pd_zmm_k1z_zmm_zmmm512b64_er,
];

// Only one instruction set has each of these. They are indexed by the width alone.
pub const BLEND_BY_CONSTANT: [Code; 2] = [VEX_Vblendps_ymm_ymm_ymmm256_imm8, VEX_Vblendpd_ymm_ymm_ymmm256_imm8];
pub const MASK_TO_LANES: [Code; 2] = [EVEX_Vpmovm2d_zmm_kr, EVEX_Vpmovm2q_zmm_kr];
pub const NARROW_TO_BYTES: [Code; 2] = [EVEX_Vpmovdb_xmmm128_k1z_zmm, EVEX_Vpmovqb_xmmm64_k1z_zmm];

/// For `MulAdd`, it is the form that overwrites the addend.
pub fn of(opcode: Opcode) -> Codes {
    match opcode {
        Opcode::Add => [
            VEX_Vaddps_ymm_ymm_ymmm256,
            VEX_Vaddpd_ymm_ymm_ymmm256,
            EVEX_Vaddps_zmm_k1z_zmm_zmmm512b32_er,
            EVEX_Vaddpd_zmm_k1z_zmm_zmmm512b64_er,
        ],
        Opcode::Sub => [
            VEX_Vsubps_ymm_ymm_ymmm256,
            VEX_Vsubpd_ymm_ymm_ymmm256,
            EVEX_Vsubps_zmm_k1z_zmm_zmmm512b32_er,
            EVEX_Vsubpd_zmm_k1z_zmm_zmmm512b64_er,
        ],
        Opcode::Mul => [
            VEX_Vmulps_ymm_ymm_ymmm256,
            VEX_Vmulpd_ymm_ymm_ymmm256,
            EVEX_Vmulps_zmm_k1z_zmm_zmmm512b32_er,
            EVEX_Vmulpd_zmm_k1z_zmm_zmmm512b64_er,
        ],
        Opcode::Div => [
            VEX_Vdivps_ymm_ymm_ymmm256,
            VEX_Vdivpd_ymm_ymm_ymmm256,
            EVEX_Vdivps_zmm_k1z_zmm_zmmm512b32_er,
            EVEX_Vdivpd_zmm_k1z_zmm_zmmm512b64_er,
        ],
        Opcode::MulAdd => [
            VEX_Vfmadd231ps_ymm_ymm_ymmm256,
            VEX_Vfmadd231pd_ymm_ymm_ymmm256,
            EVEX_Vfmadd231ps_zmm_k1z_zmm_zmmm512b32_er,
            EVEX_Vfmadd231pd_zmm_k1z_zmm_zmmm512b64_er,
        ],
        Opcode::Min => [
            VEX_Vminps_ymm_ymm_ymmm256,
            VEX_Vminpd_ymm_ymm_ymmm256,
            EVEX_Vminps_zmm_k1z_zmm_zmmm512b32_sae,
            EVEX_Vminpd_zmm_k1z_zmm_zmmm512b64_sae,
        ],
        Opcode::Max => [
            VEX_Vmaxps_ymm_ymm_ymmm256,
            VEX_Vmaxpd_ymm_ymm_ymmm256,
            EVEX_Vmaxps_zmm_k1z_zmm_zmmm512b32_sae,
            EVEX_Vmaxpd_zmm_k1z_zmm_zmmm512b64_sae,
        ],
        Opcode::Sqrt => [
            VEX_Vsqrtps_ymm_ymmm256,
            VEX_Vsqrtpd_ymm_ymmm256,
            EVEX_Vsqrtps_zmm_k1z_zmmm512b32_er,
            EVEX_Vsqrtpd_zmm_k1z_zmmm512b64_er,
        ],
        Opcode::Round(_) => [
            VEX_Vroundps_ymm_ymmm256_imm8,
            VEX_Vroundpd_ymm_ymmm256_imm8,
            EVEX_Vrndscaleps_zmm_k1z_zmmm512b32_imm8_sae,
            EVEX_Vrndscalepd_zmm_k1z_zmmm512b64_imm8_sae,
        ],
        Opcode::Compare(_) => [
            VEX_Vcmpps_ymm_ymm_ymmm256_imm8,
            VEX_Vcmppd_ymm_ymm_ymmm256_imm8,
            EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae,
            EVEX_Vcmppd_kr_k1_zmm_zmmm512b64_imm8_sae,
        ],
        Opcode::Select => [
            VEX_Vblendvps_ymm_ymm_ymmm256_ymm,
            VEX_Vblendvpd_ymm_ymm_ymmm256_ymm,
            EVEX_Vpblendmd_zmm_k1z_zmm_zmmm512b32,
            EVEX_Vpblendmq_zmm_k1z_zmm_zmmm512b64,
        ],
        Opcode::And => untyped(VEX_Vandps_ymm_ymm_ymmm256, EVEX_Vandps_zmm_k1z_zmm_zmmm512b32),
        Opcode::Or => untyped(VEX_Vorps_ymm_ymm_ymmm256, EVEX_Vorps_zmm_k1z_zmm_zmmm512b32),
        Opcode::Xor => untyped(VEX_Vxorps_ymm_ymm_ymmm256, EVEX_Vxorps_zmm_k1z_zmm_zmmm512b32),
        Opcode::AddBits => [
            VEX_Vpaddd_ymm_ymm_ymmm256,
            VEX_Vpaddq_ymm_ymm_ymmm256,
            EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32,
            EVEX_Vpaddq_zmm_k1z_zmm_zmmm512b64,
        ],
        Opcode::SubBits => [
            VEX_Vpsubd_ymm_ymm_ymmm256,
            VEX_Vpsubq_ymm_ymm_ymmm256,
            EVEX_Vpsubd_zmm_k1z_zmm_zmmm512b32,
            EVEX_Vpsubq_zmm_k1z_zmm_zmmm512b64,
        ],
        Opcode::ShiftLeft(_) => [
            VEX_Vpslld_ymm_ymm_imm8,
            VEX_Vpsllq_ymm_ymm_imm8,
            EVEX_Vpslld_zmm_k1z_zmmm512b32_imm8,
            EVEX_Vpsllq_zmm_k1z_zmmm512b64_imm8,
        ],
        Opcode::ShiftRight(_) => [
            VEX_Vpsrld_ymm_ymm_imm8,
            VEX_Vpsrlq_ymm_ymm_imm8,
            EVEX_Vpsrld_zmm_k1z_zmmm512b32_imm8,
            EVEX_Vpsrlq_zmm_k1z_zmmm512b64_imm8,
        ],
        Opcode::MulHalves => untyped(VEX_Vpmuludq_ymm_ymm_ymmm256, EVEX_Vpmuludq_zmm_k1z_zmm_zmmm512b64),
        Opcode::EqualIntegers => [
            VEX_Vpcmpeqd_ymm_ymm_ymmm256,
            VEX_Vpcmpeqq_ymm_ymm_ymmm256,
            EVEX_Vpcmpeqd_kr_k1_zmm_zmmm512b32,
            EVEX_Vpcmpeqq_kr_k1_zmm_zmmm512b64,
        ],
        Opcode::GreaterInteger => [
            VEX_Vpcmpgtd_ymm_ymm_ymmm256,
            VEX_Vpcmpgtq_ymm_ymm_ymmm256,
            EVEX_Vpcmpgtd_kr_k1_zmm_zmmm512b32,
            EVEX_Vpcmpgtq_kr_k1_zmm_zmmm512b64,
        ],
        Opcode::Call(..) | Opcode::SlowPath(..) => unreachable!("a call is not one instruction"),
    }
}
