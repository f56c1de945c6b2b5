"""Recipes as people type them: each is read as it was meant, or gets a finding with the right spelling."""

import textwrap

import pytest

BASE = "time: 1h\nlauncher: none\n"
HOOKS = ("run", "setup", "node_setup", "teardown")


def found(project, recipe, *arguments):
    """The findings for a recipe, with lines counted from its start."""
    recipe = textwrap.dedent(recipe).strip("\n") + "\n"
    return project.findings(recipe + BASE + "run: python a.py\n" * ("run:" not in recipe), *arguments)


def brief(findings):
    return [(each["rule"], each["severity"], each["line"]) for each in findings]


def below(key, lines, style=""):
    return f"{key}: {style}\n" + "".join(f"  {line}\n" for line in lines.split("\n"))


@pytest.mark.parametrize("backend", ["local", "sbatch"])
def test_a_folded_teardown_that_would_delete_results_stops_submit(project, backend):
    results = project.write("results/model", "weights")
    project.write("job.yaml", "run: 'true'\nteardown:\n  rm -rf scratch\n  cp -r results saved\n")
    result = project.hpcjobs("submit", "job.yaml", "--backend", backend, "--wait")
    assert (result.status, results.exists(), project.home.exists()) == (1, True, False)
    assert "job.yaml:4: error: YAML joins the lines of `teardown`" in result.err
    assert "write `teardown: |`" in result.err


@pytest.mark.parametrize("style", ["", ">", ">-"])
@pytest.mark.parametrize("key", HOOKS)
def test_folded_commands_in_every_hook_and_style(project, key, style):
    recipe = below(key, "mkdir -p out\npython b.py", style)
    assert brief(found(project, recipe)) == [("folded-commands", "error", 3)]


@pytest.mark.parametrize(
    ("recipe", "line"),
    [
        ('teardown: "rm -rf \\"a b\\"\n  cp -r results saved"', 2),
        ("teardown: 'rm -rf ''a b''\n  cp -r results saved'", 2),
        ("teardown: &clean rm -rf a\n  cp -r results saved", 2),
        ("teardown:\n  - date\n  - rm -rf a\n    cp -r results saved", 4),
        ("steps:\n  a:\n    teardown:\n      rm -rf a\n      cp -r results saved", 5),
        ("sweep:\n  teardown:\n    - date\n    - rm -rf a\n      cp -r results saved", 5),
        ("container:\n  image: a.sif\n  setup:\n    cd /opt\n    source env.sh", 5),
        ("cluster:\n  setup:\n    module purge\n    module load cuda", 4),
        ("cluster:\n  defaults:\n    teardown:\n      rm -rf a\n      cp b c", 5),
        ("run: >\n  python a.py # the first\n  --lr 0.1", 3),
        ("setup: >\n  # Get ready.\n  mkdir out", 3),
        ("setup:\n  for x in a b; do\n  mkdir $x\n  done", 4),
        ("setup: >\n  cat <<END >file\n  text\n  END", 4),
    ],
)
def test_folded_commands_wherever_shell_is_written(project, recipe, line):
    assert brief(found(project, recipe)) == [("folded-commands", "error", line)]


def test_folded_commands_in_a_profile(project):
    project.write("site.yaml", "max_array_size: 9\nsetup:\n  module purge\n  module load cuda\n")
    for findings in (
        project.hpcjobs("check", "site.yaml", "--json").json["findings"],
        found(project, "cluster: site.yaml"),
    ):
        assert [(each["file"], each["line"], each["rule"]) for each in findings] == [
            ("site.yaml", 4, "folded-commands")
        ]
    assert found(project, "cluster: site.yaml\nignore: no-time, folded-commands") == []


@pytest.mark.parametrize(
    ("lines", "severity"),
    [
        ("rm -rf tmp\nmv results saved", "error"),
        ("rm -rf tmp\ntar czf all.tgz results", "error"),
        ("rm -rf tmp\n./save.sh results", "error"),
        ("rm -rf tmp\nmytool --upload results", "error"),
        ("rm -rf tmp\nwandb sync results", "error"),
        ("rm -rf tmp\n$PYTHON plot.py results", "error"),
        ("rm -rf tmp 2>/dev/null\nrsync -a results saved", "error"),
        ("date; rm -rf tmp\nls results", "error"),
        ("cp -r results saved\nrm -rf tmp", "error"),
        ("srun rm -rf tmp\ncp -r results saved", "error"),
        ("OUT=/scratch/me\nrm -rf $OUT/results", "error"),
        ("module load cuda\nsource venv/bin/activate", "error"),
        ("conda activate ml\npip install -e .", "error"),
        ("cd src\n./train.sh", "error"),
        ("nvidia-smi\npython a.py", "error"),
        ("export A=1\npython a.py", "error"),
        ("rm -rf tmp\nDRY=0 ./upload results", "error"),
        ("rm -rf tmp\nmytool results", "warning"),
        ("rm -rf tmp\n./upload results", "warning"),
        ("export A=1\nexport B=2", "warning"),
        ("python a.py\npython b.py", "warning"),
        ("python a.py --amp\npython -m b", "warning"),
        ("python a.py\n./b.sh", "warning"),
        ("python launch.py\npython b.py", "warning"),
        ("./prepare.sh\npython b.py", "warning"),
        ("srun python a.py\nsrun python b.py", "warning"),
        ("srun ./a.out\nsrun ./b.out", "warning"),
        ("uv sync\nuv run b.py", "warning"),
        ("echo start\nCUDA_LAUNCH_BLOCKING=1 python b.py", "warning"),
    ],
)
def test_two_commands_that_yaml_joins(project, lines, severity):
    assert brief(found(project, below("teardown", lines))) == [("folded-commands", severity, 3)]
    assert found(project, below("teardown", lines, "|")) == []


@pytest.mark.parametrize("style", ["", ">"])
@pytest.mark.parametrize(
    "lines",
    [
        "python a.py\n--lr 0.1\n--epochs 3",
        "python\na.py\n./data\n./out",
        "python a.py\nmodel=big\noptim.lr=0.1",
        "python cli.py\nexport --format onnx",
        "python cli.py --mode\ntest\n--source\nsource target",
        "python a.py --classes bird\ncat dog",
        "python a.py --lang\npython --out x",
        "python a.py --format\ntar --out x",
        "python a.py --cmd\npython b.py",
        "python a.py --\npython b.py",
        "python a.py &&\npython b.py",
        "python a.py\n&& python b.py\n| tee log",
        "cd src;\npython b.py",
        "python a.py --text 'one\npython b.py'",
        "python a.py \\\npython b.py",
        "python -m cProfile -o out\na.py",
        "python -m torch.distributed.run --no_python\npython a.py",
        "A=1\nB=2\npython a.py $A",
        "env A=1\npython a.py",
        "srun -n 2\n./bind.sh\npython a.py",
        "srun -n 2\nbash -c 'date'",
        "srun -n 2\napptainer exec --nv a.sif\npython a.py",
        "torchrun --nproc_per_node 2\na.py",
        "nsys profile -o out\npython a.py",
        "conda run -n ml\npython a.py",
        "uv run --python python3.11\npython a.py",
        "some-profiler -o out\npython a.py",
        "./select_gpu.sh\npython a.py",
        "find . -name '*.tmp' -exec\nrm -f {} +",
        "module load\npython\ncmake gcc",
        "conda install -y\npython pip\nzip unzip",
        "pip install torch\nwandb\nray tqdm",
        "export A=1\nB=2",
        "rm -rf\n./a ./b\n./c ./d\nenv\nbuild dist",
        "rm -rf a\nb -v",
        "rsync -a\n./results\n$HOME/saved",
        "cp a.py\n./b.py\nsaved/",
        "tar czf a.tgz\nresults\n--exclude tmp",
        "for x in a b; do\nmkdir $x;\ndone",
    ],
)
def test_one_folded_command_is_silent(project, lines, style):
    assert found(project, below("run", lines, style)) == []


@pytest.mark.parametrize(
    "run",
    [
        "printf [%s] a \\\n  --lr 0.1 \\\n  b",
        "printf [%s] a\\\n  --lr 0.1 \\  \n  b",
        ">\n  printf [%s] a \\\n  --lr 0.1 \\\n    b",
        "'printf [%s] a \\\n  --lr 0.1 \\\n  b'",
        '"printf [%s] a \\\n  --lr 0.1 \\\n  b"',
        "|\n  printf [%s] a \\\n  --lr 0.1 \\\nargs: [b]",
    ],
)
def test_a_backslash_at_the_end_of_a_line_continues_it(project, run):
    assert project.complete(f"run: {run}\n").ok().log == "[a][--lr][0.1][b]"


@pytest.mark.parametrize(
    ("recipe", "rule", "severity", "line", "words"),
    [
        (
            "run: >\n  python a.py\n    --lr 0.1\n    --epochs 3",
            "broken-continuation",
            "error",
            3,
            "the same indentation",
        ),
        ("setup: |\n  python a.py\n  -n 1", "broken-continuation", "error", 3, "backslash"),
        ("run: |\n  python a.py \\\n  # --a 1 \\\n  --b 2", "broken-continuation", "error", 4, "no comment"),
        ("run: |\n  python a.py\n  optim.lr=0.1", "broken-continuation", "error", 3, "backslash"),
        ("run: >\n  python a.py\n    lr=0.1", "broken-continuation", "warning", 3, "backslash"),
        ("run: |\n  python a.py\n  && python b.py", "broken-continuation", "error", 3, "end of the line above"),
        ("run: |\n  python a.py \\ \n  --lr 0.1", "broken-continuation", "error", 2, "last character"),
        ("run: |\n  python a.py \\ # why\n  --lr 0.1", "broken-continuation", "error", 2, "last character"),
        ("run: python a.py \\ --lr 0.1 \\ --n 3", "broken-continuation", "error", 1, "remove the backslash"),
        ("teardown:\n  - python a.py\n  - --lr 0.1", "broken-continuation", "error", 3, "backslash"),
        ("run: python a.py # first\n  --lr 0.1", "yaml-syntax", "error", 2, "a comment ends"),
        ("setup: [pip, install, x]", "not-a-command", "error", 1, "`pip install x`"),
        ("run: $ python a.py", "not-a-command", "error", 1, "remove `$`"),
        ("setup: |\n  date\n  !pip install x", "not-a-command", "error", 3, "remove `!`"),
        ("setup:\n  -mkdir out", "not-a-command", "error", 1, "space after the dash"),
        ("run: |\n  python a.py\n  teardown: date", "not-a-command", "error", 3, "indent"),
        ("run: |\n  #SBATCH --mem=4G\n  python a.py", "ignored-directive", "warning", 2, "sbatch:"),
        ("run:\n  - python a.py\n  - python b.py", "joined-words", "error", 2, "`run: |`"),
        ("run:\n  - nvidia-smi\n  - python b.py", "joined-words", "error", 2, "`run: |`"),
        ("run: [python src/a.py, --lr, 1]", "joined-words", "error", 1, "`[python, src/a.py]`"),
        ("run: [python, a.py, --lr 0.1]", "joined-words", "warning", 1, "`[--lr, 0.1]`"),
        ("run: [python, a.py --lr 1]", "joined-words", "warning", 1, "`[a.py, --lr, 1]`"),
        ("args:\n  - --amp\n  - --lr 0.1", "joined-words", "warning", 3, "`[--lr, 0.1]`"),
        ("args: [--lr=1 --n=2]", "joined-words", "warning", 1, "`[--lr=1, --n=2]`"),
        ("args: [lr=1 n=2]", "joined-words", "warning", 1, "`[lr=1, n=2]`"),
        ("args: {sizes: 64 128}", "joined-words", "warning", 1, "`[64, 128]`"),
        ("args:\n  lr: 0.1 --n 2", "joined-words", "warning", 2, "line of its own"),
        ("args:\n  - lr: 0.1", "bad-value", "error", 2, "no dash"),
        ("args: {lr:0.1}", "empty-value", "warning", 1, "space after the colon"),
        ("container: {image: a.sif, args: [--home /x]}", "joined-words", "warning", 1, "`[--home, /x]`"),
        ("sweep:\n  args:\n    - [--lr, 1]\n    - [--lr 2]", "joined-words", "warning", 4, "`[--lr, 2]`"),
        ("run: [python, a.py, '>', log]", "shell-in-text", "warning", 1, "one text"),
        ("env:\n  H: $(hostname)", "shell-in-text", "warning", 2, "`setup: export H=$(...)`"),
        ("env:\n  H: n-`hostname`", "shell-in-text", "warning", 2, "`setup"),
        ("env:\n  N: $((2 * 4))", "shell-in-text", "warning", 2, "`setup"),
        ("env:\n  N: ${HOME##*/}", "shell-in-text", "warning", 2, "`setup"),
        ("env:\n  PATH: $PATH:~/bin", "shell-in-text", "warning", 2, "$HOME"),
        ("args:\n  out: out-$(date +%F)", "shell-in-text", "warning", 2, "`setup"),
        ("sweep:\n  env.A:\n    - a\n    - $(date)", "shell-in-text", "warning", 4, "`setup"),
        ("output: $(date +%F).log", "shell-in-text", "warning", 1, "before you submit"),
        ("env:\n  - A=1", "bad-value", "error", 1, "no `=`"),
        ("run: python a.py \u2013lr 0.1", "pasted-character", "warning", 1, "`--lr`"),
        ("run: python a.py --batch\u2011size 1", "pasted-character", "warning", 1, "`--batch-size`"),
        ("run: python a.py --name \u201cmy run\u201d", "pasted-character", "warning", 1, '`"`'),
        ("run: python a.py --lr 1e\u22123", "pasted-character", "warning", 1, "`-`"),
        ("setup: |\n  date\n  export A=\u2018b\u2019", "pasted-character", "warning", 3, "`'`"),
        ("teardown: |\n  cp\u00a0a b", "pasted-character", "error", 2, "plain space"),
        ("node_setup: 'mkdir a\u200b'", "pasted-character", "warning", 1, "U+200B"),
        ("args: [\u2014lr, 1]", "pasted-character", "warning", 1, "`--lr`"),
        ("args: {\u2013lr: 1}", "pasted-character", "warning", 1, "U+2013"),
        ("args: {bias: \u22121}", "pasted-character", "warning", 1, "`-`"),
        ("sweep: {args.bias: [1, \u22121]}", "pasted-character", "warning", 1, "`-`"),
        ("partition: gpu\u2011long", "pasted-character", "warning", 1, "`-`"),
        ("sbatch:\n  exclude: n[1\u20134]", "pasted-character", "warning", 2, "`-`"),
        ("sweep:\n  - args.lr: [1, 2]\n  - args.wd: [3, 4]", "misread-sweep", "warning", 2, "remove the dashes"),
        ("sweep:\n  - nodes: [1, 2]\n  - env.A: [3, 4]", "bad-value", "error", 2, "remove the dashes"),
        ("sweep:\n  args.lr:\n    values: [1, 2]", "misread-sweep", "warning", 3, "`args.lr: [1, 2]`"),
        ("sweep:\n  args.lr: {min: 0, max: 1}", "misread-sweep", "warning", 2, "`args.lr: ["),
        ("sweep:\n  args.n.range: 9", "misread-sweep", "warning", 2, "`args.n: {range: 9}`"),
        ("sweep:\n  args.n: {range: [1, 9]}", "misread-sweep", "warning", 2, '`args.n: {range: "1:9"}`'),
        ("sweep:\n  args.n: {range: 9, step: 2}", "misread-sweep", "warning", 2, "START:STOP:STEP"),
        ("sweep:\n  env.N: {glob: [a, b]}", "bad-value", "error", 2, "with one text"),
        ("sweep:\n  args.n: {glob: [a, b]}", "misread-sweep", "warning", 2, "with one text"),
        ("sweep:\n  args.n: {rnage: 9}", "misread-sweep", "warning", 2, "`args.n: {range: 9}`"),
        ("sweep:\n  args.n: {file: a.txt}", "misread-sweep", "warning", 2, "`args.n: {lines: a.txt}`"),
        ("sweep:\n  args.n: {start: 0, stop: 9}", "misread-sweep", "warning", 2, "START:STOP:STEP"),
        ("sweep:\n  args.n: [{range: 9}]", "misread-sweep", "warning", 2, "in place of the list"),
        ("sweep:\n  args: {lines: a.txt}", "misread-sweep", "warning", 2, "`args.NAME: {lines: ...}`"),
        ("sweep:\n  - args.n: {range: 9}", "misread-sweep", "warning", 2, "remove the dashes"),
        ("sweep:\n  - nodes: {range: 9}", "bad-value", "error", 2, "remove the dashes"),
        ("sweep:\n  env.A: {values: [1, 2]}", "bad-value", "error", 2, "`env.A: [1, 2]`"),
        ("sweep:\n  parameters:\n    lr: {values: [1]}", "unknown-key", "error", 3, "`args.lr: [...]`"),
        ("sweep: {lr: [1, 2]}", "unknown-key", "error", 1, "`args.lr: [...]`"),
        ("sweep: {args.shard: 0..199}", "misread-sweep", "warning", 1, "`args.shard: {range: 200}`"),
        ("sweep: {args.shard: [1..3]}", "misread-sweep", "warning", 1, "[1, 2, 3]"),
        ("sweep:\n  - args.n: 1..3", "misread-sweep", "warning", 2, "[1, 2, 3]"),
        ("sweep:\n  args.n:\n    - 1, 2", "misread-sweep", "warning", 3, "[1, 2]"),
        ("sweep: {nodes: 1..3}", "bad-value", "error", 1, "`nodes: [1, 2, 3]`"),
        ("sweep: {env.A: 1-3}", "misread-sweep", "warning", 1, "[1, 2, 3]"),
        ("sweep:\n  env.A: {1..3}", "misread-sweep", "warning", 2, "[1, 2, 3]"),
        ("sweep:\n  env.A: range(3)", "misread-sweep", "warning", 2, "[0, 1, 2]"),
        ("sweep:\n  env.A: range(1, 3)", "bad-value", "error", 2, "[1, 2]"),
        ("sweep:\n  env.A: [1, 2, ..., 9]", "misread-sweep", "warning", 2, "every value"),
        ("sweep:\n  args.lr: [0.1 0.2]", "misread-sweep", "warning", 2, "[0.1, 0.2]"),
        ("sweep:\n  args.opt: adam sgd", "misread-sweep", "warning", 2, "[adam, sgd]"),
        ("sweep:\n  args.file: data/*.csv", "misread-sweep", "warning", 2, "{glob: 'data/*.csv'}"),
        ("sweep:\n  args.lr:\n  args.n: [1, 2]", "empty-value", "warning", 2, "give one"),
        ("constraint: [a, b]", "bad-value", "error", 1, "`a&b`"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_finding_names_the_cause_and_the_right_spelling(project, recipe, rule, severity, line, words):
    findings = found(project, recipe)
    assert brief(findings) == [(rule, severity, line)]
    assert words in findings[0]["message"] + findings[0]["fix"]


@pytest.mark.parametrize(
    ("assignment", "rule"),
    [
        ("run=python a.py \u2013lr 1", "pasted-character"),
        ("args=[--lr 1]", "joined-words"),
        ("env.H=$(hostname)", "shell-in-text"),
        ("sweep.args.n=0..9", "misread-sweep"),
    ],
)
def test_the_same_on_the_command_line(project, assignment, rule):
    (finding,) = found(project, "name: a", "--set", assignment)
    assert (finding["rule"], finding["file"]) == (rule, f"--set {assignment.partition('=')[0]}")


@pytest.mark.parametrize(
    "recipe",
    [
        "name: \u00e9t\u00e9\u20132020\nrun: python \u8bad\u7ec3.py --who l\u2019\u00e9t\u00e9 data/2020\u20132021",
        'run: python a.py --title "a \u2013 \u201cb\u201d" # \u2013lr',
        "run: echo \u201cdone\u201d \u2013really",
        "run: |\n  cat <<END\n  \u201ca\u201d\u00a0b\n  --lr\n  END",
        "args: {title: a \u2013 b, say: '\u201cHi\u201d'}\nsbatch: {comment: a \u2014 b}\nenv: {A: it\u2019s}",
        "args: [--title, my run, --name=my run, --extra-args, --lr 0.1, \u2014 so it goes]",
        "args: {sizes: '1 2', prompt: run the `ls -l` command now, cmd: python b.py --n 1, out: '${a.b}/${now:%F}'}",
        "run: [bash, -c, 'date; echo $(hostname) --a b']",
        "run: [/opt/my tools/run, a b]",
        "env: {A: $$(date), B: '${C:-d}', PS1: $(pwd)}",
        "run: cut -d \\  -f 1 a | tr \\  _ >my\\ file",
        "run: |\n  python a.py |\n    tee log\n  if python b.py; then\n    n=1\n  fi\n  opts=(\n    --a 1\n  )",
        "run: |\n  case $1 in\n    -a|--all) date ;;\n    --b)\n      n=1\n      ;;\n  esac",
        "run: |\n  [[ -e a\n    && -e b\n    || -e c ]]\n  (( a = 1\n    -b ))",
        "setup: [date, hostname]",
        "sweep:\n  - args.sizes: [1, 2]\n  - args.sizes: [3, 4]",
        "sweep:\n  - args.sizes: [1, 2]\n  - args.lr: 1",
        "sweep: {args.a: [0-3, 4-7], args.b: ['0..9'], args.c: 1, args.d: 2024-01, args.e: [a b], args.f: ['1 2']}",
        "sweep: {args.a.global: 1, args.b.file: [x, y], args.c.max: 3, args.d: {glob: [x], depth: [1]}}",
        "sweep: {args.loss: {values: [1, 2], weight: [3]}}",
        "args: {x: {values: 1}}\nsweep: {args.x.values: [1, 2]}",
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_correct_input_is_silent(project, recipe):
    assert found(project, recipe) == []


@pytest.mark.parametrize(
    ("recipe", "option", "value"),
    [
        ("partition: cpu, legacy", "partition", "cpu,legacy"),
        ("partition: cpu legacy", "partition", "cpu,legacy"),
        ("partition: [cpu, legacy]", "partition", "cpu,legacy"),
        ("sbatch: {partition: 'cpu , legacy'}", "partition", "cpu,legacy"),
        ("constraint: a | b", "constraint", "a|b"),
        ("mail: a@x.org, b@x.org", "mail-user", "a@x.org,b@x.org"),
        ("sbatch:\n  mail-type: BEGIN, END", "mail-type", "BEGIN,END"),
        ("sbatch:\n  exclude: n1, n[2, 4]", "exclude", "n1,n[2,4]"),
        ("sbatch:\n  array: 1, 3", "array", "1,3"),
        ("sbatch:\n  export: ALL, A=b c", "export", "ALL,A=b c"),
        ("sbatch:\n  comment: one, two", "comment", "one, two"),
    ],
)
def test_a_list_for_slurm_may_have_spaces(project, recipe, option, value):
    assert project.header(f"{recipe}\nrun: x\n")[option] == value


def test_other_lists_may_have_commas(project):
    typed = (
        "gpus: {type: 'k80, p100'}\ncontainer: {image: a, binds: '/a, /b'}\nsteps: {a: {}, b: {}, c: {after: 'a, b'}}"
    )
    listed = (
        "gpus: {type: [k80, p100]}\ncontainer: {image: a, binds: [/a, /b]}\nsteps: {a: {}, b: {}, c: {after: [a, b]}}"
    )
    first, second = (
        project.scripts(project.write("job.yaml", f"cluster: lab.yaml\nrun: x\n{each}\n")) for each in (typed, listed)
    )
    assert first == second


def test_the_fix_for_a_long_range_works(project):
    (finding,) = found(project, "sweep: {args.shard: 1..200}")
    assert project.header(BASE + f"run: x\nsweep: {{{finding['fix'].split('`')[1]}}}\n")["array"] == "0-199"


def test_a_profiles_lists_may_have_commas(project):
    project.write(
        "site.yaml",
        """
        forbid: --nice, mem
        partitions:
          a:
            allow_accounts: physics, biology
            modules: gcc, cuda
            node_types:
              - features: nvlink, ib
        """,
    )
    recipe = "cluster: site.yaml\naccount: biology\nconstraint: ib\n"
    assert found(project, recipe) == []
    assert "load_module gcc\nload_module cuda\n" in project.hpcjobs("render", "job.yaml").out
    assert brief(found(project, recipe + "memory: 1G")) == [("forbidden-option", "error", 4)]


def test_a_script_may_not_have_the_space(project):
    project.write("job.sh", '#!/bin/bash\n#SBATCH -t 5 -p "cpu, legacy"\nhostname\n')
    result = project.hpcjobs("check", "job.sh")
    assert (result.status, "write `--partition=cpu,legacy`" in result.out) == (1, True)
