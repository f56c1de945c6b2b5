# hpcjobs submit job.yaml
# hpcjobs shell job.yaml --forward 6006
# In that shell: tensorboard --logdir ~/.hpcjobs/runs/RUN/curves --port 6006
time: 1h
venv: .venv
run: python train.py
args: {logdir: $HPCJOBS_RUN_DIR/curves}
