# The paper's PI-DDPM: `ddpm`, with the physics gradient in its loss and in its sampler.
model:
  class_path: piddpm.modules.PIDDPM
  init_args:
    predicts: noise
    nu: 0.1
    norm: 2
    widths: [32, 48, 64]
    up_blocks: [0, 1]
    schedule: {timesteps: 2000, final_alpha_bar: 1.0e-4}
    sampling: {steps: 200, samples: 2, guidance: 1, regulariser: l1, regulariser_weight: 0}
data:
  validation_images: 4
trainer:
  max_steps: 4000
  precision: bf16-mixed
