# The model for --preset best: `standard` with more blocks, and seen in eight ways.
extends: standard
starts_from: standard
model:
  init_args:
    start_from: standard  # The shipped file, for `piddpm fit` alone.
    down_blocks: [1, 2, 3]
    up_blocks: [1, 1]
    views: 8
    final_time_share: 0.9
    learning_rate: 0.0008
data:
  seed: 2
trainer:
  max_steps: 12000
