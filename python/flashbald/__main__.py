from flashbald.cli.main import run

run()
