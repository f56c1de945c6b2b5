name: packed
time: 5m
memory: 100M
retry:
  max: 1
pack:
  points: 2
snapshot: true
metrics: score-$N.json
env:
  MOST: 2
sweep:
  env.N: [1, 2, 3, 4]
run: bash work.sh
