# hpcjobs shell job.yaml --forward 8888
# In that shell: bash start.sh
cpus: 2
memory: 8G
time: 2h
venv: .venv
run: bash start.sh
