# Every code of a finding or an error, by category, in Markdown. SARIF's help and the manual are made from this:
# run `make reference` after a change. Links start from docs/reference/.
findings:
  assumption:
    over-unification:
      meaning: The graph assumes that sizes that can differ are equal.
      example: '`x.split([video, audio])` is compiled with `audio` 0, so the length of `x` is tied to `video`. Or
        two sizes were equal by chance.'
      fix: '`backed_size_oblivious` for the first, `use_duck_shape: false` for the second.'
    zero-one:
      meaning: The graph assumes that a size is 0, is 1, or is at least 2.
      example: Compiled at `batch` 8, and sent `batch` 1.
      fix: '`backed_size_oblivious`, or warm each graph.'
    constant:
      meaning: The graph assumes that a size has one value.
      example: '`for i in range(n)`, or a first call with nothing dynamic. Also a dimension that is marked dynamic
        and then fixed.'
      fix: '`dynamic: true`, tensor operations, or padding to a few sizes.'
    range:
      meaning: The graph assumes that a size is on one side of a bound.
      example: '`if n > 512:`, or a kernel that is chosen by size.'
      fix: Keep guards and warm both sides.
    divisibility:
      meaning: The graph assumes a remainder.
      example: '`if n % 8 == 0:`'
      fix: Pad before the compiled code, or declare a `step`.
    broadcast:
      meaning: The graph assumes that a dynamic size is not a broadcasting 1.
      example: '`x + bias`, where `bias` has `n` rows or one.'
      fix: Expand the tensor before the call.
    stride:
      meaning: The graph assumes a memory layout.
      example: A transposed view at some sizes only, or a cache that a call [leaves transposed](../guides/guards.md#inspect-guards).
      fix: Pass one layout. For a tensor that only carries sizes, use `size_carrier`.
    structure:
      meaning: The graph assumes the arguments' types, dtypes, ranks or constants.
      example: A mask that is `None` for short requests.
      fix: Pass the same kinds always, or warm each.
    unknown-assumption:
      meaning: The graph assumes something that magicc could not read.
      example: A request passes every known condition and is traced again.
      fix: Find the guard with `TORCH_LOGS=recompiles`.
  failure:
    mismatch:
      meaning: The compiled model crashes or differs where eager works, with no guard broken.
      example: '`x.squeeze()` when an unbacked size is 1.'
      fix: Change the line or the marks. [Rounding](validate.md#rounding) is allowed for.
    data-dependent:
      meaning: The model branches on what the compiler cannot know.
      example: '`if x.sum() > 0:` under `fullgraph`.'
      fix: '`torch._check`, no `if`, or a graph break.'
    compile-error:
      meaning: Compiling raised for another reason.
      example: An unsupported call under `fullgraph`.
      fix: Change the line, or exclude the request with `where`.
    model-error:
      meaning: It fails in eager too.
      example: '`x.max()` of an empty tensor.'
      fix: Mend the model, or use `where`.
    runtime-assert:
      meaning: It passes the guards and then fails an assert in the graph.
      example: '`torch._check(n >= 4)` on an unbacked size, with 2 declared.'
      fix: Use `where`, or drop the mark.
    out-of-memory:
      meaning: An allocation failed.
      example: Attention over a very long request.
      fix: A smaller `first`, or a narrower range.
    worker-died:
      meaning: The process ended.
      example: A segfault in a kernel.
      fix: Read the log that the report names.
    timeout:
      meaning: A call, with its compile, outlasted `timeout`.
      example: A long unrolled loop.
      fix: Raise `timeout` if it is only slow.
  cover:
    uncovered:
      meaning: No graph accepts a part of the range, or guards are dropped and one graph does not accept all of it.
      example: '`validate --config` with a wider range.'
      fix: Warm again. With dropped guards, `magicc fix`.
    graph-budget:
      meaning: The range needs more than `max_graphs`.
      example: Each of 4096 lengths is a constant of its own graph.
      fix: Keep the size symbolic, declare fewer values, or raise the budget.
    recompile-limit:
      meaning: A frame needs more graphs than torch will compile for it.
      example: Three sizes that can each be 0 or 1.
      fix: Serve through `magicc.load` with pins, or `magicc fix`.
    grad-mode:
      meaning: With dropped guards, one mode's graph would serve the other.
      example: '`modes: [inference, train]`'
      fix: Keep guards, or use a process and a config for each mode.
    eager-fallback:
      meaning: A graph that should have run did not.
      example: '`TORCHDYNAMO_DISABLE=1`'
      fix: 'Enable Dynamo. `fullgraph: true` shows other causes.'
    unstable-guards:
      meaning: The same request is traced again when repeated.
      example: The first call fills a lazy attribute.
      fix: Set such state up in the factory.
    uncacheable:
      meaning: torch does not save the graph.
      example: torch's caches are switched off.
      fix: Remove the cause that `because` gives.
    uncovered-traffic:
      meaning: 'A warning: the bundle does not cover every request of `--traffic`.'
      example: Production sends longer requests than the config declares.
      fix: Widen the config, or [draft one](../guides/record.md#drafting-a-config) from the recording.
    not-native:
      meaning: '`warm --native` could build no package.'
      example: The graph breaks.
      fix: Remove the [cause](native.md#what-cannot-be-exported), or drop `--native`.
    command-failed:
      meaning: The command of `warm -- COMMAND` did not exit 0, or was stopped in the middle of a compile.
      example: See its output.
      fix: Mend it and warm again; what it compiled is kept.
    cache-miss:
      meaning: A fresh process compiles for a covered request.
      example: An Inductor variable differs from when it was warmed.
      fix: Warm with production's `settings` and `env`.
    uneven-compile:
      meaning: 'A warning: one request makes [some ranks](../guides/ranks.md#a-compile-on-some-ranks-only) compile
        while the others wait.'
      example: One rank gets 1 token.
      fix: Serve every rank from a complete bundle.
    more-graphs:
      meaning: There are more graphs than in the [`--baseline`](reports.md#a-baseline).
      example: A new branch on a size.
      fix: Remove it, or save a new baseline.
    stale:
      meaning: Source, libraries, config or threads differ from the bundle's.
      example: The model was edited.
      fix: Warm again.
    time-budget:
      meaning: 'A warning: `--budget` ran out before this part of the range was compiled.'
      example: '`warm --budget 10m`'
      fix: Run the same command, which goes on from there.
    lower-tier:
      meaning: A fresh process serves a frame from a lower [tier](serving.md) than the bundle has it in.
      example: A guard reads a value that differs between processes.
      fix: Make what `because` names the same in every process, or warm again.
    not-proved:
      meaning: 'Only in SARIF: the cover is `sampled`, so requests that were not tried may compile.'
      example: '`pins: off`'
      fix: Remove the [cause](warm.md#evidence) that the message gives.
  run:
    violated-assumption:
      meaning: A request reached a graph that does not fit it, because [guards are dropped](run.md#dropped-guards).
      fix: Keep guards, or use `magicc fix`.
    damaged-bundle:
      meaning: A file of the bundle is missing or has changed, so the process was not served.
      fix: Warm or fetch it again.
    foreign-bundle:
      meaning: The bundle is for another environment, so the process was not served.
      fix: Warm a bundle here.
    no-compiled-code:
      meaning: Nothing was traced or loaded, so nothing was checked, explained or bundled.
      fix: Check that the command calls `torch.compile`, with Inductor.
    unused-bundle:
      meaning: The program traced, but neither took a graph from the bundle nor missed one.
      fix: Check that it compiles with the backend that was warmed.
    unwatched-process:
      meaning: A process imported torch, and magicc could not attach to it.
      fix: Use Python 3.11 or later.
    hook-fault:
      meaning: magicc's own code failed. The program went on, and the counts may be too low.
      fix: Report it, with the traceback.
    still-running:
      meaning: A process outlived the command.
      fix: Make the command wait for its children.
    not-updated:
      meaning: What was compiled could not be added to the bundle. A warning from `run --update`.
      fix: Use a writable folder for each kind of machine and each torch.
    graph-break:
      meaning: 'A warning: Dynamo split a frame here, so every process has another frame to trace and call.'
      fix: Apply the cure that `fix` names, or keep the break.
    retrace:
      meaning: A frame was traced again, though nothing missed on disk.
      fix: Keep the value that `because` names the same.
    trace-failed:
      meaning: 'A warning: a frame could not be compiled, so it raised or ran in eager.'
      fix: '`run --record DIR` saves a failing call as a case.'
    skipped-hook:
      meaning: 'A warning: a module got a hook after it was traced, and the compiled code never runs it.'
      fix: Set `torch._dynamo.config.skip_nnmodule_hook_guards = False` before the first call.
    damaged-log:
      meaning: A log is cut off or damaged. What it holds is explained.
      fix: Copy it again once the job has ended.
  file:
    damaged:
      meaning: A file is cut, changed or unreadable.
      fix: Warm or fetch again, or `cache verify --repair`.
    missing:
      meaning: 'A file that the manifest lists is gone. From `doctor`: a [check](../start/install.md#checking-a-machine)
        failed.'
      fix: Warm or fetch again; for `doctor`, install what it names.
    foreign:
      meaning: A file is not in the manifest, or lies among cache entries and is not one.
      fix: Remove it, or `cache verify --repair`.
    newer-format:
      meaning: A later magicc wrote the bundle.
      fix: Upgrade, or warm again.
    over-limit:
      meaning: 'A warning from `cache gc`: what must stay is over `--max-size`. It still exits 0.'
      fix: Run it again when the caches are free.
    contender-failed:
      meaning: One of magicc's own contenders in `bench` had a problem.
      fix: Read the message.
    not-checked:
      meaning: 'Only in SARIF: the command did not reach a verdict.'
      fix: Mend the [error](errors.md) that the message gives.
  replay:
    crash:
      meaning: The compiled call raised.
      fix: '`repro --bisect` names the stage and the settings.'
    wrong-result:
      meaning: The compiled call differs from eager.
      fix: '`repro --shrink` and `--bisect` narrow it down.'
    died:
      meaning: The process ended during a call.
      fix: Read the log that the report names.
    too-slow:
      meaning: The last call failed the case's [timing check](../guides/repro.md#timing).
      fix: '`repro --bisect` names the settings.'
    recompile:
      meaning: The last call is traced again, after another in its process.
      fix: '`inspect-guards` names the assumption.'
    unmet-expectation:
      meaning: A case of a suite did not do what its `expect` says.
      fix: Replay it alone. `--record` accepts the change.
errors:
  input:
    usage:
      meaning: A flag or argument is wrong, or does not go with another.
      fix: See the command's `--help`.
    config:
      meaning: The config has a mistake, at the line shown.
      fix: See [its keys](config.md#keys).
    empty-range:
      meaning: No declared request meets `where`.
      fix: Loosen the condition, or widen `sizes`.
    user-code:
      meaning: Your factory, `inputs` function or command failed before anything could be checked.
      fix: Run it without magicc, or read the log.
    source-changed:
      meaning: A source file was edited while the command ran.
      fix: Run it again.
    cannot-edit:
      meaning: A YAML file cannot be edited safely, and was left as it is.
      fix: Make the change that the hint gives by hand.
    file:
      meaning: A path cannot be read or written.
      fix: Check it and its permissions.
    exists:
      meaning: The destination holds something that would be overwritten.
      fix: Name a new or empty folder.
    wrong-kind:
      meaning: The file is of another kind than the command reads.
      fix: Use the command that the hint names.
    baseline:
      meaning: '`--baseline` is unreadable, or is not this command''s `--json` output.'
      fix: Save it again.
    not-a-bundle:
      meaning: The folder is not a bundle, or holds files of yours that replacing it would delete.
      fix: Name a folder that `warm` wrote, or for `--out` a new one.
    not-a-cache:
      meaning: The path holds no bundle and no cache.
      fix: Name a bundle, or the folder in `TORCHINDUCTOR_CACHE_DIR`.
    other-fingerprint:
      meaning: The bundles to merge were built from other source, settings or environments.
      fix: '`cache diff` shows how they differ.'
    bad-archive:
      meaning: An archive has a link, an unsafe path or a file that its manifest does not list.
      fix: Make archives with `cache pack`.
    too-large:
      meaning: An archive, a download or the folder to send to Ray is past its limit.
      fix: Raise the limit that the hint names, or send less.
    remote:
      meaning: The remote has no bundle, or cannot be used. It exits 3 if it cannot be reached.
      fix: Check the URL and the credentials.
    no-case:
      meaning: The folder holds no case.
      fix: Name a folder with a `case.yaml`.
    not-a-case:
      meaning: The destination of a case holds something else.
      fix: Name a new or empty folder.
    damaged-case:
      meaning: A case is cut short, or was edited after it was saved.
      fix: Fetch it again, or pass `--allow-edits`.
    newer-case:
      meaning: A later magicc wrote the case.
      fix: Upgrade.
    unsavable:
      meaning: '`save_arguments` got an object that it cannot store.'
      fix: Pass tensors, plain values and containers of them.
    no-recording:
      meaning: The folder holds no recording.
      fix: Make one with `run --record`.
    empty-recording:
      meaning: The recording has no compiled call.
      fix: Record a run that calls compiled code.
    damaged-recording:
      meaning: A recording cannot be read.
      fix: Record again.
    newer-recording:
      meaning: A later magicc wrote the recording.
      fix: Upgrade.
    too-many-sizes:
      meaning: Too many numbers vary on their own for a config to be drafted.
      fix: Write the config, with an `inputs` function.
    damaged-report:
      meaning: A `run --report` file is cut short.
      fix: Run it again.
    unfinished:
      meaning: 'Only in a report file: the command was killed, or is still running.'
      fix: Run it again.
  damage:
    damaged:
      meaning: A bundle or an archive does not match its checksums.
      fix: Warm or fetch it again.
    unexpected:
      meaning: The bundle is not the one that `--expect` pins. Nothing was written.
      fix: Check the digest, or push it again.
  machine:
    foreign-bundle:
      meaning: The bundle was built for [another environment](cache.md#no-stale-hit), or no bundle of a remote fits
        this one.
      fix: Warm one here.
    stale-bundle:
      meaning: The model's source is not what the bundle was warmed from.
      fix: Warm again, or pass `on_mismatch="compile"`.
    other-model:
      meaning: The model fails the [checks](native.md#at-load) of the native packages.
      fix: Pass it as the config builds it, on its device.
    uncovered:
      meaning: With `strict=True`, no native package takes the request.
      fix: Widen the range and warm again.
    newer-format:
      meaning: A later magicc wrote the bundle or the remote.
      fix: Upgrade, or warm again.
    no-torch:
      meaning: torch cannot be imported, or its process ended.
      fix: Run `magicc doctor`.
    missing-hook:
      meaning: This torch lacks a private function that magicc needs, or it behaves differently.
      fix: Use a [tested release](../start/install.md).
    no-compiler:
      meaning: There is no C++ compiler, which Inductor needs on the CPU even with a warm cache.
      fix: Install g++, or set `CXX`.
    no-triton:
      meaning: Inductor needs Triton on a GPU.
      fix: '`pip install triton`'
    no-device:
      meaning: The machine lacks a GPU that the config names, or its GPUs differ in model.
      fix: Run elsewhere, or `--set device=cpu`.
    no-gpu:
      meaning: The case needs a GPU.
      fix: Replay it on one.
    no-ranks:
      meaning: torchrun did not start its ranks.
      fix: Read the log.
    no-driver:
      meaning: Nothing is installed that reads this kind of URL.
      fix: '`pip install s3fs` or `gcsfs`.'
    no-ray:
      meaning: Ray is not installed.
      fix: '`pip install ray`'
    no-cluster:
      meaning: The Ray cluster cannot be joined, or none of its nodes can compile.
      fix: Run on one of its nodes, and install magicc's dependencies on each.
    cluster-busy:
      meaning: Other jobs hold every node that could compile.
      fix: Try again later.
    no-room:
      meaning: The bundle cannot be copied for this process.
      fix: Free some space, or set `TMPDIR`.
    disk-full:
      meaning: A write ran out of space or quota.
      fix: Free some space, and run it again.
    worker-lost:
      meaning: A worker died or hung outside a call.
      fix: Read the log.
    unsupported:
      meaning: A stock contender of `bench` cannot take a model that compiles itself.
      fix: Leave it out with `--contenders`.
    stopped:
      meaning: Work was asked for while the command was already ending.
      fix: See the error before it.
    internal:
      meaning: magicc itself failed. That says nothing about the model.
      fix: Report it, with the traceback from the log.
