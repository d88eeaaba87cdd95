# The paper's conditional DDPM: it predicts the noise, and samples ancestrally. It needs no PSF.
model:
  class_path: piddpm.modules.DDPM
  init_args:
    predicts: noise
    widths: [32, 48, 64]
    up_blocks: [0, 1]
    schedule: {timesteps: 2000, final_alpha_bar: 1.0e-4}
    sampling: {steps: 200, samples: 2, guidance: 0}
data:
  validation_images: 4
trainer:
  max_steps: 4000
  precision: bf16-mixed
