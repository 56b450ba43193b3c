from eyedge.cli import main

raise SystemExit(main())
