# The paper's regression baseline: one pass from the image to the object, with no PSF and no diffusion.
model:
  class_path: piddpm.modules.DDPM
  init_args:
    predicts: clean
    widths: [32, 48, 64]
    up_blocks: [0, 1]
    schedule: {timesteps: 1}
    sampling: {steps: 1, guidance: 0}
trainer:
  max_steps: 4000
  precision: bf16-mixed
