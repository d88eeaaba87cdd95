# A tiny PI-DDPM on generated objects. It trains in seconds, to check an install.
model:
  class_path: piddpm.modules.PIDDPM
  init_args:
    predicts: clean
    wiener_levels: [0.3, 0.03, 0.003, 0.0003]
    widths: [16, 32]
    down_blocks: [0, 1]
    up_blocks: [1]
    schedule: {shift: 0.3}
    final_time_share: 0.5
data:
  patch: 32
  batch_size: 4
  validation_images: 4
trainer:
  max_steps: 40
  val_check_interval: 40
  log_every_n_steps: 10
  devices: 1
