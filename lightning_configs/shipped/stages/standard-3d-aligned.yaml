# The third stage for z-stacks: more microscopes that are as stated.
extends: standard-3d-base
starts_from: standard-3d-soft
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
