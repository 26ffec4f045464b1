# First place in cassava: train the three parts, then `make ensemble` with this config.
# The winners also blended in an outside model. Add yours as a member: {oof: FILE, test: FILE}.
extends: cassava
ensemble:
  members: [cassava-resnext, cassava-vit, cassava-effnet]
  method: mean
