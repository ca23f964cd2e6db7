"""``unity-gym-ppo distill``."""

import argparse
import json
from pathlib import Path
from typing import Any

from unity_gym_ppo._arguments import check_integer
from unity_gym_ppo.cli.options import import_modules, rng_of
from unity_gym_ppo.cli.scoring import add_scoring, models_in_game


def add_command(commands: Any) -> None:
    parser = commands.add_parser("distill", help="train a small model to act like a large one", allow_abbrev=False)
    parser.add_argument("model", type=Path, help="the teacher: a run's folder, a .zip, or a .pt of mlagents-learn")
    parser.add_argument("--hidden-units", type=int, required=True, metavar="N", help="the size of the student's layers")
    parser.add_argument("--num-layers", type=int, metavar="N", help="how many it has (default: as the teacher)")
    parser.add_argument("--memory-size", type=int, metavar="N", help="0 for none (default: in step with the layers)")
    parser.add_argument(
        "--steps", type=int, default=50_000, metavar="N", help="decisions to learn from (default: 50000)"
    )
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("student.onnx"), metavar="OUT.onnx", help="(default: student.onnx)"
    )
    parser.add_argument("--force", action="store_true", help="replace the output, and the .zip of its name")
    add_scoring(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    for name in ("episodes", "steps", "hidden_units"):
        check_integer(f"--{name.replace('_', '-')}", getattr(options, name), 1)
    if options.model.suffix.lower() == ".onnx":
        raise ValueError("An .onnx does not tell how sure it is of an action. Name the run's folder, or a checkpoint.")
    import_modules(options.modules)

    from unity_gym_ppo.algorithms.opening import names_random_play
    from unity_gym_ppo.export.about import about_model
    from unity_gym_ppo.results.folder import find_model
    from unity_gym_ppo.results.record import LEAST_EPISODES
    from unity_gym_ppo.tools.checking.verdict import columns_of_model
    from unity_gym_ppo.tools.distillation.student import distill, n_weights, student_of
    from unity_gym_ppo.tools.evaluation import play_episodes

    path, rng = find_model(options.model, options.behavior), rng_of(options)
    if names_random_play(path):
        raise ValueError("Random play has nothing to teach. Name a run's folder, or a checkpoint.")
    onnx_file = options.output if options.output.suffix.lower() == ".onnx" else Path(f"{options.output}.onnx")
    if (checkpoint := onnx_file.with_suffix(".zip")).resolve() == path.resolve():
        raise ValueError(f"The student would replace its teacher, {path}. Choose another --output.")
    if (taken := [str(file) for file in (checkpoint, onnx_file) if file.exists()]) and not options.force:
        raise FileExistsError(
            f"The student would replace {' and '.join(taken)}. Choose another --output, or add --force."
        )
    onnx_file.parent.mkdir(parents=True, exist_ok=True)  # So that a wrong path is told before the training.
    with models_in_game(options, options.model, [path]) as ([teacher], env, parameters):
        student = student_of(teacher, env, options.hidden_units, options.num_layers, options.memory_size, rng)
        distill(teacher, student, env, options.steps, rng)
        rows, sensors = {}, columns_of_model(student, about_model(student))
        try:
            for name, model in {"teacher": teacher, "student": student}.items():
                scores = play_episodes(
                    model, env, options.episodes, options.deterministic, options.max_steps, 0, sensors
                )
                rows[name] = {"mean_reward": scores.record.mean_reward, "weights": n_weights(model)}
            if options.episodes >= LEAST_EPISODES and not teacher.training_state.run.self_play:
                student.training_state.record = scores.record
        finally:  # The student is kept even if it cannot be scored.
            student.save(checkpoint)
            student.export_onnx(onnx_file)
    if options.json:
        print(json.dumps({**rows, "parameters": parameters}))
        return
    for name, row in rows.items():
        size = f"{row['weights']:,} weights ({row['weights'] * 4 / 1000:,.1f} KB)"
        print(f"{name.capitalize()}: mean reward {row['mean_reward']:.3f}, {size}")
    print(f"Model for Unity: {onnx_file}\nCheckpoint:      {checkpoint}")
