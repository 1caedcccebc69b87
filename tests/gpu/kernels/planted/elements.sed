# The __CUDA_ARCH__ branch of kernels/halves.h cuts a float short instead of rounding it.
s/cvt\.rn\.bf16\.f32/cvt.rz.bf16.f32/
