# The default model for planes. Its last stage has more microscopes that are as stated, and softer objects.
extends: standard-base
starts_from: standard-base
model:
  init_args:
    sampling: {steps: 1, guidance: 3.2}
    widens_band: true
    final_time_share: 0.8
    good_enough: 0.003
    learning_rate: 0.001
data:
  conditions: {aligned: 0.65, softened: 0.12}
  seed: 1
trainer:
  max_steps: 24000
