"""aloft.map, which runs a function on many items.

Each worker is a managed job. So aloft's controller queues it, recovers it and removes its machines, and a pool can run it.
The client reaches a worker through `aloft ssh`, and a worker that hears nothing from its client ends its job.

    api ── program      the function's code: references, modules, script, definitions, source
     │
    run ── ledger       every item between the iterable and the caller, which a thread of its own reads in
     │  ── progress
    fleet ── jobs       which jobs there should be; the calls to aloft that make it so
     │
    worker ── link      one job as the client sees it; the connection to it
     │
    node                what runs there: a supervisor, and the runners that call the function
"""
