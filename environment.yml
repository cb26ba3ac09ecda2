# All compiled code comes from conda-forge; pip adds only pure Python. Run it in the checkout:
#   conda env create -f environment.yml
name: lungkit
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11  # Binder ignores a range
  - anywidget>=0.9.13
  - cloudpickle>=3
  - filelock>=3.12
  - huggingface_hub>=1.0
  - imagecodecs>=2024.9
  - ipykernel>=6.29
  - ipywidgets>=8.1,<9
  - jinja2>=3.1
  - joblib>=1.5
  - jupyterlab>=4.2,<5
  - lazy-loader>=0.4
  - matplotlib-base>=3.9
  - nbclient>=0.10
  - nbformat>=5.10
  - nibabel>=5.2
  - numpy>=2.2
  - packaging>=23
  - pandas>=2.2
  - pillow>=11
  - psutil>=5.9
  - pydicom>=3.0.1
  - pygments>=2.14,<3
  - pytorch-cpu>=2.7
  - safetensors>=0.5
  - scikit-image>=0.25.2
  - scikit-learn>=1.6
  - scipy>=1.15
  - tifffile>=2024.8
  - tqdm>=4.66
  - pip
  - pip:
      - pynrrd>=1.1  # conda-forge's build needs nptyping, which rules out NumPy 2
      - --editable .
