# The tools as a model reads of them. `tools.rs` adds the argument `namespace` to each.
- name: list_pools
  description: >-
    List the kinds of sandbox on offer, with each one's Python packages, limits and network. A sandbox can reach only what its
    pool's `network` names, so look here before you rely on a package or on `pip install`.
  annotations: {title: List pools, readOnlyHint: true, openWorldHint: false}
  inputSchema: {properties: {}}

- name: create_sandbox
  description: >-
    Get a fresh Linux sandbox, usually within a second, and its name for the other tools. You work in /app, without root,
    and your home is /tmp. It lasts, with its files, until you delete it or this session ends. Delete it when you are done.
  annotations: {title: Create a sandbox, readOnlyHint: false, destructiveHint: false, idempotentHint: false, openWorldHint: false}
  inputSchema:
    properties:
      warmpool: &pool {type: string, description: "A pool from list_pools. Leave it out for the default one"}
      sandbox_ready_timeout: {type: number, default: 180, maximum: 600, description: Seconds to wait for it}
      shutdown_after_seconds: {type: number, default: 300, maximum: 86400, description: Seconds that it would outlast a killed server}
      labels: {type: object, description: "Kubernetes labels for its claim, each with a text as its value"}

- name: delete_sandbox
  description: Delete a sandbox with its files and processes. Download what you need first.
  annotations: {title: Delete a sandbox, readOnlyHint: false, destructiveHint: true, idempotentHint: true, openWorldHint: false}
  inputSchema:
    required: [sandbox_claim_name]
    properties:
      sandbox_claim_name: &name {type: string, description: The name that create_sandbox gave}

- name: get_sandbox_status
  description: Tell whether a sandbox is ready, or else why it is not.
  annotations: {title: Status of a sandbox, readOnlyHint: true, openWorldHint: false}
  inputSchema:
    required: [sandbox_claim_name]
    properties: {sandbox_claim_name: *name}

- name: execute_command
  description: >-
    Run a shell line in a sandbox, with bash where it has that, and wait for its end. Each call starts afresh in /app with no
    input: files last, but `cd` and variables do not. Start a server with `COMMAND >/tmp/log 2>&1 &`. Of a long output you get
    the start and the end, so send it to a file to read more. `reason` is exited, timeout, out-of-memory or disk-full.
  annotations: {title: Run a command, readOnlyHint: false, destructiveHint: true, idempotentHint: false, openWorldHint: true}
  inputSchema:
    required: [sandbox_claim_name, command]
    properties:
      sandbox_claim_name: *name
      command: {type: string, description: "A shell line, or a script of several"}
      timeout: &timeout {type: number, default: 50, maximum: 600, description: Seconds until it is stopped}

- name: run_code
  description: >-
    Run Python as a notebook runs a cell, with `!command` lines, `%pip`, `display` and top-level `await`. You get what it
    printed, the value of its last expression or else the traceback, and each matplotlib figure or picture as an image. With `sandbox_claim_name`, variables and imports last between calls, so use
    importlib.reload after you edit a module; a timeout interrupts the code and keeps them, and `state_lost` says when they
    are gone. Without it, the code runs in a sandbox that is deleted afterwards.
  annotations: {title: Run Python, readOnlyHint: false, destructiveHint: true, idempotentHint: false, openWorldHint: true}
  inputSchema:
    required: [code]
    properties:
      code: {type: string, description: Python source}
      sandbox_claim_name: *name
      warmpool: *pool
      timeout: *timeout

- name: upload_file
  description: Write a file of up to 16 MiB in a sandbox. It replaces one of that name whole or not at all, and makes any missing folders.
  annotations: {title: Write a file, readOnlyHint: false, destructiveHint: true, idempotentHint: true, openWorldHint: false}
  inputSchema:
    required: [sandbox_claim_name, path, content]
    properties:
      sandbox_claim_name: *name
      path: &path {type: string, description: "A path in the sandbox: absolute, below ~, or relative to /app"}
      content: {type: string, description: "The file's text, or its bytes in base64"}
      binary: &binary {type: boolean, default: false, description: Whether the content is base64}

- name: download_file
  description: >-
    Read a file in a sandbox, as text or as base64. If `truncated` says that there is more, call again with `next_offset` as
    `offset`. To search a large file, use execute_command; to see a picture, use run_code.
  annotations: {title: Read a file, readOnlyHint: true, openWorldHint: false}
  inputSchema:
    required: [sandbox_claim_name, path]
    properties:
      sandbox_claim_name: *name
      path: *path
      binary: *binary
      offset: {type: integer, default: 0, minimum: 0, description: The byte to start at}
      max_bytes: {type: integer, default: 262144, minimum: 4, maximum: 3145728, description: The most bytes to read}

- name: list_files
  description: List one folder of a sandbox, hidden files too. Sizes are in bytes, and times in seconds since 1970.
  annotations: {title: List a folder, readOnlyHint: true, openWorldHint: false}
  inputSchema:
    required: [sandbox_claim_name]
    properties:
      sandbox_claim_name: *name
      path: *path
      max_entries: {type: integer, default: 1000, minimum: 1, maximum: 10000, description: The most entries to return}

- name: file_exists
  description: Tell whether a sandbox has a file or folder at a path.
  annotations: {title: Look for a file, readOnlyHint: true, openWorldHint: false}
  inputSchema:
    required: [sandbox_claim_name, path]
    properties: {sandbox_claim_name: *name, path: *path}
