from flashbald.cli.main import main

raise SystemExit(main())
