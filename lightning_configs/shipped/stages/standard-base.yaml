# The first stage of the models for planes.
model:
  class_path: piddpm.modules.PIDDPM
  init_args:
    predicts: clean
    wiener_levels: [0.3, 0.03, 0.003, 0.0003]
    nu: 0.02
    schedule: {shift: 0.3}
    sampling: {steps: 1, guidance: 1}
    final_time_share: 0.7
    learning_rate: 0.0015
    compiled: true
data:
  batch_size: 24
trainer:
  max_steps: 28000
  val_check_interval: 7000
  precision: bf16-mixed
