# What an editor says of each key, by the class that holds it. A class also has the keys of those that it extends.
Recipe:
  name: The job's name. By default the file's stem.
  extends: A recipe, or a list of them, to start from.
  cluster: "A cluster profile: its name, its path, or its keys."
  partition: As in sbatch. By default one is chosen to fit.
  account: The account to charge.
  qos: The quality of service, as in sbatch.
  constraint: Features that the nodes must have, as in sbatch.
  exclusive: Take whole nodes.
  nodes: The number of nodes.
  gpus: "GPUs on each node: 4, a100, a100:4, or {count, type, min_memory}."
  cpus: CPUs on each node. By default the GPUs' fair share.
  memory: Memory on each node, such as 16G. By default the GPUs' fair share.
  time: The time limit, such as 90m, 1h30m, 2d or any Slurm spelling.
  output: The log's path, with Slurm's % patterns. By default a log in the run folder.
  mail: An address to tell when the job ends or fails.
  sbatch: Other sbatch options by their long names. true gives a bare flag, and false removes an option.
  srun: Other srun options by their long names.
  modules: Modules to load in order. The entry purge purges.
  conda: A conda environment's name or path.
  conda_init: The file that makes conda ready. By default the profile's, or the usual places.
  venv: A virtual environment's path.
  uv: A uv project, synced on the login node and used offline. true, or the project's folder.
  pixi: A pixi project, synced on the login node and used offline. true, or the project's folder or environment.
  container: An image, or {image, runtime, binds, args, setup}.
  torch: The torch build in the job's environment, such as 2.0.1+cu117, for the checks.
  env: Variables, set in order.
  env_file: A file of NAME=value lines, or a list of them, for tokens and passwords. The job reads it, and nothing copies it.
  setup: Shell that runs once before the launch. Its exports persist.
  node_setup: Shell that runs once on every node.
  node_teardown: Shell that runs once on every node after the launch, also on failure.
  teardown: Shell that runs after the launch, also on failure.
  workdir: Where the job runs. By default where it was submitted.
  run: The command. A string is shell, and a list is its exact words.
  workload: A bundled program, in place of run.
  args: "Arguments added to the command: lr: 0.1 gives --lr 0.1."
  args_style: flags gives --lr 0.1, and hydra gives lr=0.1.
  framework: lightning or transformers. It gives defaults for the launcher, for requeue and for metrics.
  launcher: What starts the command. srun gives a task for each process, node runs it once on each node, and none once.
  launcher_args: More options for torchrun, accelerate launch, deepspeed or ray start.
  processes: Processes on each node. By default one for each GPU.
  precision: auto picks the best that the card supports.
  requeue: How many time limits to outlive, or {max, warning, signal, finished}.
  retry: How many times to try again after a fault that a new attempt can cure, or {max, max_memory}.
  stall: How long the job may write no output and no files, such as 20m. Then it records its stacks and ends.
  metrics: The job's results files, as JSON, JSON Lines or CSV. A glob is allowed.
  sweep: "A grid of dotted keys, each with a list of values, {range: N}, {lines: FILE} or {glob: PATTERN}; or a list of rows."
  max_parallel: How many points of a sweep run at once.
  pack: How many points of a sweep run in one Slurm job, or {points, parallel}. Resources and time stay those of one point.
  steps: Named jobs that inherit the keys above.
  snapshot: Run from a copy of the code made at submission.
  ignore: Rules not to report.
  template: The path of a Jinja template of your own.
  exact: Add nothing to what the recipe says, as a plain sbatch script would not.
  login_shell: Start the script as a login shell.
  after: The steps that must succeed first.
Gpus:
  count: How many on each node.
  type: The model, or a list of models that will do.
  min_memory: The least memory of each GPU, such as 40G.
Container:
  image: An image's path or address.
  runtime: What runs the image.
  binds: More folders to make visible, as SOURCE or SOURCE:TARGET.
  args: More options for the runtime.
  setup: Shell that runs inside the container before the command.
Requeue:
  max: How many time limits to outlive.
  warning: How long before the limit the program is asked to stop.
  signal: A signal to send to each process then, such as USR1.
  finished: How a job that ends after the warning shows that its work is done, by the done file or by exit status 0.
Retry:
  max: How many times to try again.
  max_memory: The most memory on each node that a retry may ask for.
Pack:
  points: How many points run in one Slurm job.
  parallel: How many of them run side by side.
Snapshot:
  max_size: The most that the copy may hold.
  link: Paths that the job finds as links to the originals, and that are not copied.
  fresh: Paths that are neither copied nor linked, so that each run makes its own.
Project:
  project: The project's folder, or one inside it.
  environment: For uv, the virtual environment's path; for pixi, the environment's name.
  args: More options for uv sync or pixi install, such as [--extra, gpu].
  sync: Whether submit syncs the environment. With false, you do it.
Cluster:
  name: The cluster's name. By default the file's stem.
  extends: A profile, or a list of them, to start from.
  description: One line for hpcjobs cluster list.
  source: Where the facts are from.
  unverified: Which of them are not confirmed.
  slurm_version: Slurm's version, such as 23.02.7.
  gpu_request: The option with which the site wants GPUs asked for.
  require_account: The site refuses a job without an account.
  require_time: The site refuses a job without a time limit.
  require_gpu_type: The site refuses a GPU request without a type.
  has_more_partitions: The list of partitions is not complete.
  all_partitions_must_fit: Slurm's EnforcePartLimits=ALL.
  forbid: sbatch options that the site rejects.
  max_array_size: Slurm's MaxArraySize.
  max_array_tasks: The most tasks in one job array.
  defaults: Recipe keys for every job.
  setup: Shell that runs first in every job.
  module_init: The file that defines the module command.
  conda_init: The file conda.sh.
  conda_activate: How a conda environment is activated.
  conda_modules: The modules that bring conda.
  container: Settings for every job with a container.
  container_modules: The modules that bring the container runtime.
  master_address: The rendezvous address from the first node's name, such as ${MASTER_ADDR}-ib0.
  torch_modules: The torch build that each module holds.
  gpus: More cards for the catalogue, by name.
  advice: Warnings of the site's own, by name.
  default_account: The account that Slurm takes when a job names none.
  accounts: All of your accounts, by name.
  qos: Limits of each QOS, by name.
  partitions: The partitions, by name.
Limits:
  max_time: The longest time limit.
  min_nodes: The fewest nodes of a job.
  max_nodes: The most nodes of a job.
  min_cpus: The fewest CPUs of a job.
  max_cpus: The most CPUs of a job.
  min_gpus: The fewest GPUs of a job.
  max_gpus: The most GPUs of a job.
  min_memory: The least memory of a job.
  max_memory: The most memory of a job.
  max_cpus_per_node: The most CPUs on each node.
  max_gpus_per_node: The most GPUs on each node.
  max_memory_per_node: The most memory on each node.
  max_gpus_by_type: The most GPUs of a job, by Slurm's name for their type.
  max_submitted_jobs: The most jobs in the queue at once.
Qos:
  overrides: The partition's limits that this QOS sets aside.
Account:
  qos: The QOS that it may use.
  default_qos: The QOS that Slurm takes when a job names none.
AccountAccess:
  partitions: The only partitions that it may use, each with its terms.
Partition:
  default: Slurm's default partition.
  auto: false for one that is used only when it is named.
  state: Slurm's state for it.
  default_time: The time limit of a job that names none.
  max_memory_per_cpu: Above this, Slurm raises a job's CPUs.
  default_memory_per_cpu: The memory for each CPU of a job that names none.
  default_memory_per_node: The memory on each node of a job that names none.
  cpus_per_gpu: The site's fair share of CPUs.
  memory_per_gpu: The site's fair share of memory.
  max_cpus_per_gpu: The most CPUs for each GPU.
  whole_nodes: Every job gets whole nodes.
  gpu_request: The option with which GPUs are asked for here.
  sbatch: The options that select it, at a site that names no partition.
  modules: Modules loaded before a job's own.
  account_suffix: Added to the account, such as @a100.
  allow_accounts: The only accounts that may use it.
  deny_accounts: Accounts that may not use it.
  allow_qos: The only QOS that may be used in it.
  deny_qos: QOS that may not be used in it.
  limits_qos: The QOS whose limits hold for all its jobs.
  node_types: Its kinds of node.
NodeType:
  count: How many such nodes there are.
  cpus: The CPUs that a job can use on each.
  threads_per_core: 2 where cpus counts hardware threads.
  memory: The memory that a job can use on each.
  gpus: "The GPUs of each: a100:4, a map, or a list of these."
  slurm_name: The site's name for the GPU, or null where Slurm knows it by no type.
  gpu_memory_gres: The GRES that selects these cards by their memory, such as gpumem:80G.
  driver: The NVIDIA driver's version.
  features: Its features, for constraint.
GpuPool:
  type: The model.
  count: How many each node has.
  or_more: The count is only a minimum.
  memory: The memory of each.
  slurm_name: The site's name for it, or null where Slurm knows it by no type.
CustomCard:
  capability: An NVIDIA card's compute capability.
  gfx: An AMD card's target.
  memory: Its memory.
  aliases: Its other names.
Advice:
  when: All of this must hold.
  message: What is wrong.
  fix: What to do about it.
Condition:
  modules: Globs that must each match a module.
  conda: A glob for the conda environment.
  venv: A glob for the virtual environment.
  partition: A glob for the partition.
  launcher: A glob for the launcher.
  exclusive: Whether the job takes whole nodes.
  min_nodes: The job has at least this many nodes.
  min_gpus: The job has at least this many GPUs on each node.
