# From the repository's root:
#   conda env create -f environment.yml && conda activate compositional
#   make book VENV="$CONDA_PREFIX"
name: compositional
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11
  - pytorch>=2.11
  - accelerate
  - distributed
  - filelock
  - huggingface_hub
  - jinja2
  - joblib
  - make
  - lazy_loader
  - nltk
  - numpy
  - pandas
  - platformdirs
  - psutil
  - regex
  - safetensors
  - scipy
  - tqdm
  - transformers>=5.17
  - typer
  - pip
  - pip:
      # The package, concept-erasure, and the book's tools at the versions that pyproject.toml pins.
      - --editable .[book,dev]
