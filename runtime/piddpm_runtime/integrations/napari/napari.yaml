name: piddpm
display_name: piddpm
contributions:
  commands:
    - id: piddpm.restore
      title: Restore a fluorescence image
      python_name: piddpm_runtime.integrations.napari.widget:RestoreWidget
  widgets:
    - command: piddpm.restore
      display_name: Restore
