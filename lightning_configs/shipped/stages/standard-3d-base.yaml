# The first stage of the models for z-stacks.
model:
  class_path: piddpm.modules.PIDDPM
  init_args:
    predicts: clean
    slices: 5
    nu: 0
    schedule: {shift: 0.3}
    sampling: {guidance: 0}
    final_time_share: 0.8
    learning_rate: 0.002
    compiled: true
data:
  conditions: {cutoff: [0.1, 2.8], confocal: 0.4, aberration_rad: 0.2, photons: [5, 40000]}
  batch_size: 24
  validation_images: 12
trainer:
  max_steps: 13000
  precision: bf16-mixed
