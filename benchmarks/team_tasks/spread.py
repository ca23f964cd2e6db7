"""MPE's ``simple_spread``: three agents cover three landmarks, and must not collide."""

from mpe2 import simple_spread_v4

from benchmarks.team_tasks import Team


def parallel_env():
    return Team(simple_spread_v4.parallel_env())
