# The first stage of the shipped model for z-stacks:
#   piddpm fit --config standard-3d --data.images FOLDER_OF_SHARP_IMAGES
model:
  class_path: piddpm.modules.PIDDPM
  init_args:
    predicts: clean
    slices: 5
    nu: 0
    schedule: {shift: 0.3}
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
