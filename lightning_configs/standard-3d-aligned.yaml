# The third stage of the shipped model for z-stacks, with more microscopes that are as stated.
#   piddpm fit --config standard-3d --config standard-3d-aligned --model.start_from STAGE_2/last.ckpt --data.images FOLDER
model:
  init_args:
    final_time_share: 0.85
    good_enough: 0.002
    learning_rate: 0.0011
data:
  conditions:
    {cutoff: [0.1, 2.8], confocal: 0.5, aberration_rad: 0.15, aligned: 0.65, photons: [5, 100000], softened: 0.5}
  seed: 2
trainer:
  max_steps: 12000
