import sys

from unity_gym_ppo.cli.main import main

sys.exit(main())
