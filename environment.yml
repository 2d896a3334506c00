# From the root of a clone: conda env create -f environment.yml
# conda-forge gives Python and make; pip gives the same locked versions that `make` installs.
name: asgm
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - make
  - pip
  - pip:
      - -r requirements.lock
      - -e .
