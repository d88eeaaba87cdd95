# The second stage of the shipped model for z-stacks, on brighter stacks and softer objects.
#   piddpm fit --config standard-3d --config standard-3d-soft --model.start_from STAGE_1/last.ckpt --data.images FOLDER
model:
  init_args:
    learning_rate: 0.0012
data:
  conditions: {cutoff: [0.1, 2.8], confocal: 0.5, aberration_rad: 0.15, photons: [5, 100000], softened: 0.5}
  seed: 1
trainer:
  max_steps: 6000
