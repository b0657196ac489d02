// Written by generate.js from the OpenAPI document. Do not edit.

export interface paths {
    "/local-sandbox": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** List the local sandboxes that have not ended, newest first */
        get: operations["list_local_sandboxes"];
        /** Acquire a sandbox in which MCP servers are running */
        post: operations["acquire_local_sandbox"];
    };
    "/local-sandbox/{id}": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Get a local sandbox and its servers */
        get: operations["get_local_sandbox"];
        /** Destroy a local sandbox */
        delete: operations["release_local_sandbox"];
    };
    "/local-sandbox/{id}/dump": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Pack the workspace as it is now, and get a URL for it */
        get: operations["dump_workspace"];
    };
    "/local-sandbox/{id}/execute": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Install what an uploaded archive needs and run its `main.py`, in the background */
        post: operations["start_named_execution"];
    };
    "/local-sandbox/{id}/execution-logs": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Read a named execution's output from a byte offset */
        get: operations["get_named_execution_logs"];
    };
    "/local-sandbox/{id}/execution-status": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Get the status of a named execution */
        get: operations["get_named_execution_status"];
    };
    "/local-sandbox/{id}/execution-upload-url": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Get a URL that takes a tar.gz with `main.py` */
        post: operations["get_execution_upload_url"];
    };
    "/local-sandbox/{id}/export-artifacts": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Pack a named execution's directory, and get a URL for it */
        post: operations["export_artifacts"];
    };
    "/local-sandbox/{id}/fork": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Copy a local sandbox with its servers' memory; each copy has URLs of its own */
        post: operations["fork_local_sandbox"];
    };
    "/local-sandbox/{id}/initialize": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Unpack the last upload over the workspace */
        post: operations["initialize_workspace"];
    };
    "/local-sandbox/{id}/reset": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Return the files and the servers to their first state, under the same URLs */
        post: operations["reset_local_sandbox"];
    };
    "/local-sandbox/{id}/servers/{server_name}/log": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Read the end of what a server wrote besides MCP */
        get: operations["get_server_log"];
    };
    "/local-sandbox/{id}/tool-calls": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Read the record of tool calls */
        get: operations["list_tool_calls"];
    };
    "/local-sandbox/{id}/upload-url": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Get a URL that takes a tar.gz for the workspace */
        post: operations["get_workspace_upload_url"];
    };
    "/local-sandbox/canvas/{id}/dump": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Get all Canvas courses and users, in the form that initialize takes */
        get: operations["dump_canvas"];
    };
    "/local-sandbox/canvas/{id}/initialize": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Add Canvas courses, in place of those with the same codes */
        post: operations["initialize_canvas"];
    };
    "/local-sandbox/google_cloud/{id}/dump": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Get all Google Cloud resources, in the form that initialize takes */
        get: operations["dump_google_cloud"];
    };
    "/local-sandbox/google_cloud/{id}/initialize": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Add Google Cloud resources, in place of those with the same names */
        post: operations["initialize_google_cloud"];
    };
    "/local-sandbox/poste_email_toolathlon/{id}/dump": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Get all mail, in the form that initialize takes */
        get: operations["dump_mail"];
    };
    "/local-sandbox/poste_email_toolathlon/{id}/initialize": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Replace the mail of the users given */
        post: operations["initialize_mail"];
    };
    "/v1/catalogue/prepare": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Build a benchmark or a set of servers ahead of its first acquire (admin) */
        post: operations["prepare_servers"];
    };
    "/v1/executions/{id}": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Get an execution, or wait for it */
        get: operations["get_execution"];
        /**
         * Stop an execution
         * @description Kills every process that the command started, also after the command itself has finished.
         */
        delete: operations["stop_execution"];
    };
    "/v1/executions/{id}/events": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * Stream an execution's output
         * @description The events of a streamed command, from its start, for any number of readers. Hanging up does not cancel it.
         */
        get: operations["join_execution"];
    };
    "/v1/executions/{id}/output": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Read output by offset */
        get: operations["read_output"];
    };
    "/v1/executions/{id}/signal": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * Signal a running command
         * @description The signal goes to its process group, as Ctrl-C does.
         */
        post: operations["signal_execution"];
    };
    "/v1/executions/{id}/stdin": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * Write to a command's input
         * @description For a command started with `open_stdin`. The body is passed on as it arrives.
         */
        post: operations["write_stdin"];
    };
    "/v1/executions/{id}/transcript": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * Read both streams in order
         * @description The order is that in which the server received them. The call never waits, and wakes no sandbox.
         */
        get: operations["read_transcript"];
    };
    "/v1/groups": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** List groups */
        get: operations["list_groups"];
    };
    "/v1/groups/{name}": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * Get a group
         * @description A group exists while it has a member that has not ended. This wakes none of them.
         */
        get: operations["get_group"];
        /** Destroy every member of a group */
        delete: operations["destroy_group"];
    };
    "/v1/groups/{name}/fork": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * Fork a whole group
         * @description Copies every member, from one instant, into a new group with the same host names. Connections
         *     between the members are reset, in both groups. Either all the copies are made or none is.
         */
        post: operations["fork_group"];
    };
    "/v1/images": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** List images */
        get: operations["list_images"];
    };
    "/v1/images/{name}": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Get an image */
        get: operations["get_image"];
        /** Remove a name, and the image with its last one */
        delete: operations["delete_image"];
    };
    "/v1/images/{name}/archive": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Download an image as an OCI archive */
        get: operations["save_image"];
    };
    "/v1/images/{name}/removal": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Ask what removing a name would do */
        get: operations["preview_image_removal"];
    };
    "/v1/images/{name}/start": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * Set an image's start command
         * @description It is run once, and kept only if it becomes ready.
         */
        put: operations["set_start_command"];
        /** Clear an image's start command */
        delete: operations["clear_start_command"];
    };
    "/v1/images/{name}/tag": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Give an image another name */
        post: operations["tag_image"];
    };
    "/v1/images/build": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * Build an image from a Dockerfile
         * @description Hanging up stops the build. The steps that had finished stay cached. A file `.sandlot-secrets/ID` in the context is
         *     a secret for `RUN --mount=type=secret,id=ID`, and `COPY` cannot see it.
         */
        post: operations["build_image"];
    };
    "/v1/images/import": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Import a `docker save` or OCI archive */
        post: operations["import_images"];
    };
    "/v1/images/prune": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Remove unused pulled images and the build cache */
        post: operations["prune_images"];
    };
    "/v1/images/pull": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Pull an image, or update one whose tag has moved */
        post: operations["pull_image"];
    };
    "/v1/pool": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * Ask for ready guests
         * @description Makes copies of an image or snapshot ready for creates that are about to come, and answers when they are. They cost
         *     nothing, and those that no create takes go after five minutes.
         */
        post: operations["fill_pool"];
    };
    "/v1/registries": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** List the registries that the account has credentials for */
        get: operations["list_registries"];
    };
    "/v1/registries/{name}": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Save credentials for a registry */
        put: operations["save_registry"];
        /** Forget the credentials for a registry */
        delete: operations["delete_registry"];
    };
    "/v1/sandboxes": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** List sandboxes */
        get: operations["list_sandboxes"];
        /**
         * Create a sandbox
         * @description Answers once it is ready for commands. Credit for its whole lifetime is reserved, and what it
         *     does not use comes back when it ends.
         */
        post: operations["create_sandbox"];
    };
    "/v1/sandboxes/{id}": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * Get a sandbox
         * @description One that has ended stays readable, and says why it ended. This does not wake a paused sandbox.
         */
        get: operations["get_sandbox"];
        /**
         * Destroy a sandbox
         * @description Works in any state, and again on one that has ended.
         */
        delete: operations["destroy_sandbox"];
    };
    "/v1/sandboxes/{id}/archive": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Download a directory as a tar or tar.gz */
        get: operations["download_archive"];
        /** Unpack a tar or tar.gz over a directory */
        put: operations["upload_archive"];
    };
    "/v1/sandboxes/{id}/code": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * Run code
         * @description Variables, the working directory and exports carry over within a context. Code that fails is still a 200, with
         *     `error`. Hanging up interrupts the cell.
         */
        post: operations["run_code"];
    };
    "/v1/sandboxes/{id}/contexts": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** List a sandbox's contexts */
        get: operations["list_contexts"];
        /**
         * Create a context
         * @description Needed only for a directory, user or variables of its own: running code makes a context that is missing.
         */
        post: operations["create_context"];
    };
    "/v1/sandboxes/{id}/contexts/{context}": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * Delete a context
         * @description Every process that its cells started is killed.
         */
        delete: operations["delete_context"];
    };
    "/v1/sandboxes/{id}/contexts/{context}/restart": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * Restart a context
         * @description Its variables are lost, and every process that its cells started is killed.
         */
        post: operations["restart_context"];
    };
    "/v1/sandboxes/{id}/exec": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * Run a command
         * @description A command that fails is still a 200. Hanging up cancels it, unless it runs in the background or
         *     came with an `Idempotency-Key`.
         */
        post: operations["exec"];
    };
    "/v1/sandboxes/{id}/executions": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * List a sandbox's executions
         * @description Newest first, with their commands and without their output.
         */
        get: operations["list_executions"];
    };
    "/v1/sandboxes/{id}/extend": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * Extend a sandbox's deadline
         * @description While its clock is stopped, this adds to `seconds_left` and renews `kept_until`.
         */
        post: operations["extend_sandbox"];
    };
    "/v1/sandboxes/{id}/files": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Read a file, or list a directory */
        get: operations["read_file"];
        /** Write a file */
        put: operations["write_file"];
        /** Delete a file or a directory */
        delete: operations["delete_file"];
    };
    "/v1/sandboxes/{id}/files/mkdir": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Make a directory and its missing parents */
        post: operations["make_directory"];
    };
    "/v1/sandboxes/{id}/files/move": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Move or rename a file or a directory */
        post: operations["move_file"];
    };
    "/v1/sandboxes/{id}/files/raw": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Download a file of any size */
        get: operations["download_file"];
        /**
         * Upload a file of any size
         * @description An existing file is untouched unless the whole body arrives.
         */
        put: operations["upload_file"];
    };
    "/v1/sandboxes/{id}/files/stat": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * Describe a file or a directory
         * @description A symbolic link is described, not followed.
         */
        get: operations["stat_file"];
    };
    "/v1/sandboxes/{id}/files/watch": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * Watch a directory
         * @description Server-sent events: `start`, then a `change` for each, until you hang up or an `error` ends them.
         */
        get: operations["watch_directory"];
    };
    "/v1/sandboxes/{id}/fork": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * Fork a sandbox
         * @description Each child starts with the sandbox's memory, processes, disk and settings. Either all the
         *     children are made or none is.
         */
        post: operations["fork_sandbox"];
    };
    "/v1/sandboxes/{id}/image": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * Keep a sandbox's disk as an image
         * @description The image has the files of one moment, and none of the sandbox's variables, secrets or processes.
         */
        post: operations["commit_sandbox"];
    };
    "/v1/sandboxes/{id}/metrics": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * Get a sandbox's CPU, memory and disk in use
         * @description This neither wakes the sandbox nor keeps it from pausing when idle.
         */
        get: operations["get_metrics"];
    };
    "/v1/sandboxes/{id}/network": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * Show a sandbox's network policy
         * @description Secrets are listed without their values.
         */
        get: operations["get_network_policy"];
        /**
         * Replace a sandbox's network policy
         * @description Connections that it no longer allows are cut. A paused sandbox stays paused.
         */
        put: operations["set_network_policy"];
    };
    "/v1/sandboxes/{id}/network/log": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * List a sandbox's connections and unanswered look-ups
         * @description The latest 1000, oldest first. An ended sandbox's log stays readable.
         */
        get: operations["get_network_log"];
    };
    "/v1/sandboxes/{id}/pause": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * Pause a sandbox
         * @description Frees its memory and CPU, stops its clock and gives back the credit that it has not used. It is
         *     kept until `kept_until`. Any command, file call or preview request wakes it.
         */
        post: operations["pause_sandbox"];
    };
    "/v1/sandboxes/{id}/ports": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** List published ports */
        get: operations["list_ports"];
        /**
         * Publish a port
         * @description The same port gives the same URL until it is closed.
         */
        post: operations["expose_port"];
    };
    "/v1/sandboxes/{id}/ports/{port}": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * Close a port
         * @description Its URL is dead for good, and its open connections are cut.
         */
        delete: operations["close_port"];
    };
    "/v1/sandboxes/{id}/ports/{port}/links": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Make a short-lived link to a private preview */
        post: operations["create_link"];
    };
    "/v1/sandboxes/{id}/processes": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * List the commands and terminals that run now
         * @description Also those that a fork or a snapshot copied, which have no execution.
         */
        get: operations["list_processes"];
    };
    "/v1/sandboxes/{id}/processes/{pid}/signal": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * Signal a command or a terminal by its process id
         * @description The signal goes to its process group.
         */
        post: operations["signal_process"];
    };
    "/v1/sandboxes/{id}/restore": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * Roll a sandbox back to a snapshot
         * @description It keeps its id, deadline, settings and URLs.
         */
        post: operations["restore_sandbox"];
    };
    "/v1/sandboxes/{id}/resume": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * Resume a paused sandbox
         * @description If its clock was stopped, it gets back the time that was left, and reserves the credit for that.
         */
        post: operations["resume_sandbox"];
    };
    "/v1/sandboxes/{id}/snapshots": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * Take a snapshot of a sandbox
         * @description The sandbox carries on. The snapshot stays until it is deleted.
         */
        post: operations["create_snapshot"];
    };
    "/v1/sandboxes/{id}/ssh": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * Open an SSH connection
         * @description A WebSocket like that of `…/tunnel`, to an SSH server that Sandlot runs for the sandbox. It accepts
         *     the authentication method `none`, and its host key is new each time. The user `default` is the sandbox's own.
         */
        get: operations["open_ssh"];
    };
    "/v1/sandboxes/{id}/terminal": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * Open a terminal
         * @description A WebSocket. Binary frames carry keystrokes and the screen. The client may send
         *     `{"type":"resize","cols":80,"rows":24}`; the server ends with `{"type":"exit","exit_code":0}` or
         *     `{"type":"error","message":"…"}`. A browser offers the subprotocols `sandlot.terminal.v1` and
         *     `sandlot.key.KEY` in place of a header. With `keep` or `pid` the server begins with `{"type":"start","pid":42}`.
         */
        get: operations["open_terminal"];
    };
    "/v1/sandboxes/{id}/tunnel": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * Open a TCP connection to a port
         * @description A WebSocket whose binary frames are the connection's bytes. An empty one from the client says that
         *     it has finished sending. The close code is 1000 after an orderly end, and otherwise 1011 with a reason.
         */
        get: operations["open_tunnel"];
    };
    "/v1/snapshots": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** List snapshots */
        get: operations["list_snapshots"];
    };
    "/v1/snapshots/{id}": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Get a snapshot */
        get: operations["get_snapshot"];
        /**
         * Delete a snapshot
         * @description Sandboxes that were started from it are unaffected.
         */
        delete: operations["delete_snapshot"];
    };
    "/v1/volumes": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** List volumes */
        get: operations["list_volumes"];
        /** Create a volume */
        post: operations["create_volume"];
    };
    "/v1/volumes/{name}": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Get a volume */
        get: operations["get_volume"];
        /**
         * Delete a volume and its files
         * @description It is refused while a running or paused sandbox mounts the volume.
         */
        delete: operations["delete_volume"];
    };
    "/v1/volumes/{name}/files": {
        parameters: {
            query?: never;
            path?: never;
        };
        /**
         * Read a volume's file, or list a directory
         * @description In all of a volume's file routes, a path starts at the top of the volume, and `user` must be left out.
         */
        get: operations["read_volume_file"];
        /** Write a volume's file */
        put: operations["write_volume_file"];
        /** Delete a volume's file or directory */
        delete: operations["delete_volume_file"];
    };
    "/v1/volumes/{name}/files/mkdir": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Make a directory in a volume */
        post: operations["make_volume_directory"];
    };
    "/v1/volumes/{name}/files/move": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Move a volume's file or directory */
        post: operations["move_volume_file"];
    };
    "/v1/volumes/{name}/files/raw": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Download a volume's file of any size */
        get: operations["download_volume_file"];
        /**
         * Upload a file of any size to a volume
         * @description An existing file is untouched unless the whole body arrives.
         */
        put: operations["upload_volume_file"];
    };
    "/v1/volumes/{name}/files/stat": {
        parameters: {
            query?: never;
            path?: never;
        };
        /** Describe a volume's file, directory or link */
        get: operations["stat_volume_file"];
    };
}
export type webhooks = Record<string, never>;
export interface components {
    schemas: {
        AcquireLocalSandbox: {
            /** @description Chooses each server's version and settings, and the first contents of `/data`. */
            benchmark?: string | null;
            /** @description A list of names from the catalogue, or `"ALL"`. */
            server_names: unknown;
            /** @description The default mailbox, Canvas user and git author. */
            test_account_email?: string | null;
            /**
             * Format: int32
             * @description 60 to 86400. Absent is 7200, and null is never.
             */
            ttl_seconds?: number | null;
        };
        ArchiveUnpacked: {
            /**
             * Format: int64
             * @description The size of the archive as it was sent.
             */
            bytes: number;
            /** @description Always `archive`. */
            object: string;
            path: string;
        };
        /** @description A cell that has ended. */
        Cell: {
            context: string;
            /** Format: int64 */
            duration_ms: number;
            error: components["schemas"]["CellError"] | null;
            /**
             * Format: int32
             * @description Its number among the cells of this kernel, from 1. Null if the kernel did not finish it.
             */
            execution_count: number | null;
            language: components["schemas"]["Language"];
            /** @description The index in `results` of the last expression's value, if it has one. */
            main_result: number | null;
            /** @description Always `cell`. */
            object: string;
            results: components["schemas"]["CellResult"][];
            stderr: string;
            /** @description The first 1 MiB and the last 64 KiB, with a line between them that counts the rest. */
            stdout: string;
            /** @description Output or results were left out. */
            truncated: boolean;
        };
        CellError: {
            /** @description The exception's class, or else `ExitStatus`, `TimeoutError`, `KernelDied` or `ContextRestarted`. */
            name: string;
            traceback: string;
            value: string;
        };
        /** @description One server-sent event of a cell: `stdout`, `stderr` and `result`, then `exit` or `error`. */
        CellEvent: {
            data: components["schemas"]["CellOutput"];
            /** @enum {string} */
            event: "stdout";
        } | {
            data: components["schemas"]["CellOutput"];
            /** @enum {string} */
            event: "stderr";
        } | {
            data: components["schemas"]["ResultEvent"];
            /** @enum {string} */
            event: "result";
        } | {
            data: components["schemas"]["Cell"];
            /** @enum {string} */
            event: "exit";
        } | {
            data: components["schemas"]["ErrorBody"];
            /** @enum {string} */
            event: "error";
        };
        /** @description Text that a cell printed. */
        CellOutput: {
            data: string;
        };
        /** @description One thing that a cell showed, by media type. Images are in base64. */
        CellResult: {
            [key: string]: unknown;
        };
        CodeContext: {
            /** @description A cell is running, or its kernel is starting. */
            busy: boolean;
            /** @description Where its kernel starts. A cell may have moved on from there. */
            cwd: string;
            language: components["schemas"]["Language"];
            name: string;
            /** @description Always `context`. */
            object: string;
            user: string;
        };
        CommitSandbox: {
            /** @description The image's name. An image that has it already loses it. */
            name: string;
            /** @description Answers with server-sent events: `log`, then `result` or `error`. */
            stream?: boolean;
        };
        CreateContext: {
            /**
             * @description Where its kernel starts; the sandbox's working directory by default.
             * @default null
             */
            cwd?: string | null;
            /**
             * @description Added to the variables of the image and the sandbox.
             * @default {}
             */
            env?: {
                [key: string]: string;
            };
            /** @default null */
            language?: components["schemas"]["Language"] | null;
            /**
             * @description 1 to 64 letters, digits, `-` and `_`; a random one by default.
             * @default null
             */
            name?: string | null;
            /**
             * @description A name or `uid[:gid]`; the sandbox's user by default.
             * @default null
             */
            user?: string | null;
        };
        CreateLink: {
            /**
             * Format: int64
             * @description 1 to 604800; 3600 by default. A link never outlives the key that made it.
             * @default null
             */
            ttl_seconds?: number | null;
        };
        CreateSandbox: {
            /** Format: int32 */
            cpus?: number | null;
            /** Format: int32 */
            disk_gib?: number | null;
            /** @description Variables for every command, over the image's. */
            env?: {
                [key: string]: string;
            } | null;
            /** @description Joins this group of the project, or begins it. Its members reach each other's TCP ports. */
            group?: string | null;
            /** @description Up to 16 names, such as `db`, by which the other members of `group` reach it. */
            hostnames?: string[] | null;
            /**
             * Format: int32
             * @description Pauses the sandbox after this long with no call and no open preview connection.
             */
            idle_pause_seconds?: number | null;
            image?: string | null;
            labels?: {
                [key: string]: string;
            } | null;
            /** Format: int32 */
            memory_mib?: number | null;
            name?: string | null;
            network?: components["schemas"]["NetworkPolicy"] | null;
            on_deadline?: components["schemas"]["OnDeadline"] | null;
            project_id?: components["schemas"]["ProjectId"] | null;
            /** @description `small` (the default), `medium` or `large`, unless the operator has changed them. */
            size?: string | null;
            snapshot_id?: components["schemas"]["SnapshotId"] | null;
            /**
             * Format: int32
             * @description The lifetime: 1 to 43200 (30 days), and 15 by default.
             */
            timeout_minutes?: number | null;
            /**
             * Format: int32
             * @description The lifetime in seconds, 1 to 2592000, in place of `timeout_minutes`.
             */
            ttl_seconds?: number | null;
            /** @description Whom commands and file calls run as; the image's user by default. */
            user?: string | null;
            /** @description Volumes of its project to mount: at most 8. */
            volumes?: components["schemas"]["VolumeMount"][] | null;
        };
        CreateSnapshot: {
            name?: string | null;
        };
        CreateVolume: {
            /** @description 1 to 63 letters, digits, `-`, `_` and `.`, beginning with a letter or a digit. It is unique in its project. */
            name: string;
            project_id?: components["schemas"]["ProjectId"] | null;
            /**
             * Format: int32
             * @description 1 to 4096; 1 by default.
             */
            size_gib?: number | null;
        };
        /** @description The data of `canvas` or `google_cloud`, in the form that its `initialize` takes. */
        DataDump: {
            data: {
                [key: string]: unknown;
            };
            /** Format: date-time */
            dumped_at: string;
            sandbox_id: string;
            server_name: string;
        };
        /** @description Confirms that something is gone. */
        Deleted: {
            deleted: boolean;
            id: string;
            object: string;
        };
        DownloadUrl: {
            /** @description Gives a tar.gz whose members are named `./x`, with no key, even once the sandbox has ended. */
            download_url: string;
            /** Format: int32 */
            expires_in_minutes: number;
        };
        Email: {
            attachments?: components["schemas"]["EmailAttachment"][] | null;
            bcc_addr?: string | null;
            body_html?: string | null;
            body_text?: string | null;
            cc_addr?: string | null;
            /** @description RFC 3339 or RFC 5322. */
            date?: string | null;
            /** @description Its number in its folder. Ignored on input. */
            email_id?: string | null;
            /** @description `INBOX` by default. */
            folder?: string | null;
            from_addr: string;
            is_important?: boolean | null;
            is_read?: boolean | null;
            message_id?: string | null;
            subject: string;
            to_addr: string;
        };
        /** @description On input, an attachment of `size` zero bytes. */
        EmailAttachment: {
            content_type?: string | null;
            filename: string;
            /** Format: int64 */
            size?: number | null;
        };
        /**
         * @description How bytes are written in a JSON string.
         * @enum {string}
         */
        Encoding: "utf8" | "base64";
        /** @enum {string} */
        EndReason: "destroyed" | "expired" | "out_of_credit" | "shutdown" | "out_of_memory" | "crashed" | "unresponsive" | "host_restarted" | "start_failed" | "node_lost";
        ErrorBody: {
            error: components["schemas"]["ErrorDetail"];
            /** @description Finds the call in the server's log. */
            request_id: string;
        };
        /**
         * @description The cause, more exactly than `type` gives it; where there is no more to tell, the same word. Later releases add
         *     codes, so go by `type` for one that you do not know.
         * @enum {string}
         */
        ErrorCode: "sandbox_not_found" | "sandbox_ended" | "snapshot_not_found" | "execution_not_found" | "execution_finished" | "process_not_found" | "file_not_found" | "file_exists" | "is_a_directory" | "not_a_directory" | "directory_not_empty" | "not_utf8" | "permission_denied" | "disk_full" | "program_not_found" | "cwd_not_found" | "unknown_user" | "stdin_closed" | "agent_outdated" | "quota_exceeded" | "invalid_request" | "unauthorized" | "insufficient_credits" | "forbidden" | "not_found" | "method_not_allowed" | "conflict" | "payload_too_large" | "rate_limited" | "service_unavailable" | "internal_error";
        ErrorDetail: {
            code: components["schemas"]["ErrorCode"];
            message: string;
            type: components["schemas"]["ErrorKind"];
        };
        /**
         * @description What a program can branch on.
         * @enum {string}
         */
        ErrorKind: "invalid_request" | "unauthorized" | "insufficient_credits" | "forbidden" | "not_found" | "method_not_allowed" | "conflict" | "payload_too_large" | "rate_limited" | "service_unavailable" | "internal_error";
        /** @description A command to run. Give `command` or `argv`. */
        ExecRequest: {
            /**
             * @description A program and its arguments, which no shell parses.
             * @default null
             */
            argv?: string[] | null;
            /**
             * @description Answer once the command has started, and let it outlive the request.
             * @default false
             */
            background?: boolean;
            /**
             * @description A shell command line.
             * @default null
             */
            command?: string | null;
            /**
             * @description A relative path starts in the sandbox's working directory.
             * @default null
             */
            cwd?: string | null;
            /**
             * @description How `stdin` and the `data` of streamed events are written.
             * @default utf8
             */
            encoding?: components["schemas"]["Encoding"];
            /**
             * @description Added to the variables of the image and the sandbox.
             * @default {}
             */
            env?: {
                [key: string]: string;
            };
            /**
             * @description Leave the input open for `POST /v1/executions/{id}/stdin`.
             * @default false
             */
            open_stdin?: boolean;
            /**
             * @description The command's input, which then ends.
             * @default null
             */
            stdin?: string | null;
            /**
             * @description Answer with server-sent events: `start`, then `stdout` and `stderr`, then `exit` or `error`.
             * @default false
             */
            stream?: boolean;
            /**
             * Format: int64
             * @description 1000 to 600000; 60000 by default. In the background up to a day, and no limit by default.
             * @default null
             */
            timeout_ms?: number | null;
            /**
             * @description A name or `uid[:gid]`; the sandbox's user by default.
             * @default null
             */
            user?: string | null;
        };
        Execution: {
            background: boolean;
            /** @description The command line, or `argv` quoted for a shell, cut to 4096 bytes. */
            command: string;
            /**
             * Format: int64
             * @description Of that, how long its sandbox waited for a CPU that others were using. Null until it ends, or if it was not counted.
             */
            cpu_wait_ms: number | null;
            /** Format: int64 */
            duration_ms: number;
            /**
             * Format: int32
             * @description 128 plus the number of a fatal signal, and 124 after a timeout. Null while it runs, and if
             *     the sandbox ended first.
             */
            exit_code: number | null;
            /** Format: date-time */
            finished_at: string | null;
            id: components["schemas"]["ExecutionId"];
            /** @description The output was not all UTF-8, so the text has U+FFFD in places. `…/output` has the exact bytes. */
            lossy: boolean;
            /** @description Why it ended as it did, where the exit code does not say. */
            message: string | null;
            /** @description Always `execution`. */
            object: string;
            out_of_memory: boolean;
            /**
             * Format: int32
             * @description The id of its first process inside the sandbox. Null in a sandbox that an earlier release started.
             */
            pid: number | null;
            sandbox_id: components["schemas"]["SandboxId"];
            /** @description The signal that killed it, such as `SIGKILL`. */
            signal: string | null;
            /** Format: date-time */
            started_at: string;
            status: components["schemas"]["ExecutionStatus"];
            stderr: string;
            /** Format: int64 */
            stderr_bytes: number;
            /** @description Up to 1 MiB: the head and the tail, with a line between them that counts the rest. Empty in lists. */
            stdout: string;
            /**
             * Format: int64
             * @description How much the command wrote, kept or not.
             */
            stdout_bytes: number;
            /** @description Part of the output is left out here. */
            truncated: boolean;
        };
        /** @description One server-sent event of a command: `start`, then `stdout` and `stderr`, then `exit` or `error`. */
        ExecutionEvent: {
            data: components["schemas"]["Execution"];
            /** @enum {string} */
            event: "start";
        } | {
            data: components["schemas"]["OutputChunk"];
            /** @enum {string} */
            event: "stdout";
        } | {
            data: components["schemas"]["OutputChunk"];
            /** @enum {string} */
            event: "stderr";
        } | {
            data: components["schemas"]["Execution"];
            /** @enum {string} */
            event: "exit";
        } | {
            data: components["schemas"]["ErrorBody"];
            /** @enum {string} */
            event: "error";
        };
        ExecutionId: string;
        /** @enum {string} */
        ExecutionStatus: "running" | "completed" | "timeout" | "cancelled";
        ExposePort: {
            /** Format: int32 */
            port: number;
            /** @description Ask visitors for a key or a link. A new preview is public by default; an open one stays as it is. */
            private?: boolean | null;
        };
        ExtendSandbox: {
            /**
             * Format: int32
             * @description Added to the deadline: 1 to 43200 (30 days), and 15 by default.
             */
            additional_minutes?: number | null;
            /**
             * Format: int32
             * @description The same in seconds, 1 to 2592000, in place of `additional_minutes`.
             */
            additional_seconds?: number | null;
        };
        /** @description The payload of a watch's `change` event. */
        FileChange: {
            /** @description Relative to the watched directory. Empty for `overflow`. */
            name: string;
            type: components["schemas"]["FileChangeKind"];
        };
        /** @enum {string} */
        FileChangeKind: "create" | "write" | "remove" | "rename" | "attributes" | "overflow";
        FileContent: {
            /**
             * Format: int64
             * @description How many bytes of the file `content` holds.
             */
            bytes: number;
            content: string;
            encoding: components["schemas"]["Encoding"];
            /**
             * Format: int64
             * @description Where to read on, if `limit` left some of the file unread.
             */
            next_offset: number | null;
            /** @description Always `file`. */
            object: string;
            path: string;
        };
        FileDeleted: {
            deleted: boolean;
            /** @description Always `file`. */
            object: string;
            path: string;
        };
        FileEntry: {
            group?: string | null;
            /** @description Permission bits in octal. */
            mode: string;
            /** Format: date-time */
            modified_at: string | null;
            /** @description Relative to the listed directory, or else the last part of the path. Bytes that are not UTF-8 show as U+FFFD. */
            name: string;
            /** @description A name, or the number if it has none. A sandbox that an earlier release started does not tell it. */
            owner?: string | null;
            /** @description The absolute path. Left out in a listing. */
            path?: string | null;
            /** Format: int64 */
            size_bytes: number;
            /** @description Where a symbolic link points. */
            target?: string | null;
            target_type?: components["schemas"]["FileKind"] | null;
            type: components["schemas"]["FileKind"];
        };
        /** @enum {string} */
        FileKind: "file" | "dir" | "symlink" | "other";
        FileListing: {
            entries: components["schemas"]["FileEntry"][];
            path: string;
            /** @description The directory holds more than is listed. */
            truncated: boolean;
        };
        FileOrListing: components["schemas"]["FileContent"] | components["schemas"]["FileListing"];
        FileWritten: {
            /** Format: int64 */
            bytes: number;
            /** @description Always `file`. */
            object: string;
            path: string;
        };
        /** @description Apart from `count`, the fields are those of the creates that will follow. */
        FillPool: {
            /**
             * Format: int32
             * @description 1 to 1000, and no more than the account's `max_sandboxes`.
             */
            count: number;
            /** Format: int32 */
            cpus?: number | null;
            /** Format: int32 */
            disk_gib?: number | null;
            image?: string | null;
            /** Format: int32 */
            memory_mib?: number | null;
            size?: string | null;
            snapshot_id?: components["schemas"]["SnapshotId"] | null;
        };
        ForkGroup: {
            /** @description The new group, which must not exist yet. */
            name: string;
            /**
             * Format: int32
             * @description Each copy's lifetime: 1 to 2592000 (30 days), and 900 by default.
             */
            ttl_seconds?: number | null;
        };
        ForkLocalSandbox: {
            /**
             * Format: int32
             * @description 1 by default.
             */
            count?: number | null;
            /**
             * Format: int32
             * @description 60 to 86400. Absent is 7200, and null is never.
             */
            ttl_seconds?: number | null;
        };
        ForkSandbox: {
            /**
             * Format: int32
             * @description 1 to 100; 1 by default.
             */
            count?: number | null;
            /** @description With `false` the children get the disk alone and start with no user process. */
            memory?: boolean | null;
            /**
             * Format: int32
             * @description Each child's lifetime: 1 to 2592000 (30 days), and 900 by default.
             */
            ttl_seconds?: number | null;
        };
        /** @description It exists for as long as it has a member that has not ended. */
        Group: {
            name: string;
            /** @description Always `group`. */
            object: string;
            project_id: components["schemas"]["ProjectId"];
            /** @description Its members, oldest first. */
            sandboxes: components["schemas"]["Sandbox"][];
        };
        /** @description A name that sandboxes can be created from. */
        Image: {
            /**
             * Format: int64
             * @description Disk space on the server.
             */
            bytes: number;
            /**
             * Format: date-time
             * @description Null for a built-in image.
             */
            created_at: string | null;
            /** @description `ENTRYPOINT` followed by `CMD`. It runs only as a start command. */
            entrypoint: string[];
            env: {
                [key: string]: string;
            };
            /** @description A hash of its content. Several names may share one. */
            id: string;
            name: string;
            /** @description Always `image`. */
            object: string;
            source: components["schemas"]["ImageSource"];
            start: components["schemas"]["StartCommand"] | null;
            user: string;
            workdir: string;
        };
        /** @description One server-sent event of a pull, an import, a build or a commit: `log`, then `result` or `error`. */
        ImageEvent_Image: {
            data: components["schemas"]["ImageLog"];
            /** @enum {string} */
            event: "log";
        } | {
            data: components["schemas"]["Image"];
            /** @enum {string} */
            event: "result";
        } | {
            data: components["schemas"]["ErrorBody"];
            /** @enum {string} */
            event: "error";
        };
        /** @description One server-sent event of a pull, an import, a build or a commit: `log`, then `result` or `error`. */
        ImageEvent_List_Image: {
            data: components["schemas"]["ImageLog"];
            /** @enum {string} */
            event: "log";
        } | {
            data: components["schemas"]["List_Image"];
            /** @enum {string} */
            event: "result";
        } | {
            data: components["schemas"]["ErrorBody"];
            /** @enum {string} */
            event: "error";
        };
        /** @description The data of a `log` event. */
        ImageLog: {
            /** @description Whole lines, each with its newline. */
            data: string;
        };
        /** @description What removing a name would do now. */
        ImageRemoval: {
            /** @description It is the image's last name, so the image would go too. */
            deletes_image: boolean;
            /** @description What needs the image, such as `sandbox sbx_…`. If set, the removal would be refused. */
            needed_by: string | null;
        };
        /** @enum {string} */
        ImageSource: "built_in" | "pulled" | "imported" | "built";
        Initialized: {
            message: string;
            sandbox_id: string;
            /** @description Always `occupied`. */
            status: string;
        };
        /** @enum {string} */
        Language: "python" | "javascript" | "bash";
        /** @description A whole list. */
        List_CodeContext: {
            data: components["schemas"]["CodeContext"][];
        };
        /** @description A whole list. */
        List_Image: {
            data: components["schemas"]["Image"][];
        };
        /** @description A whole list. */
        List_NetworkLogEntry: {
            data: components["schemas"]["NetworkLogEntry"][];
        };
        /** @description A whole list. */
        List_Preview: {
            data: components["schemas"]["Preview"][];
        };
        /** @description A whole list. */
        List_Process: {
            data: components["schemas"]["Process"][];
        };
        /** @description A whole list. */
        List_Registry: {
            data: components["schemas"]["Registry"][];
        };
        /** @description A whole list. */
        List_Sandbox: {
            data: components["schemas"]["Sandbox"][];
        };
        /** @description The body of a failed call under `/local-sandbox`. */
        LocalError: {
            detail: components["schemas"]["LocalErrorDetail"];
        };
        LocalErrorDetail: string | components["schemas"]["Violation"][];
        LocalSandbox: {
            benchmark: string | null;
            /** Format: date-time */
            created_at: string;
            /** @description Also its id under `/v1/sandboxes`. */
            local_sandbox_id: components["schemas"]["SandboxId"];
            message: string | null;
            servers: components["schemas"]["LocalServer"][];
            /** @description Always `occupied`. */
            status: string;
        };
        /** @description The reply to a release or a reset. */
        LocalSandboxChanged: {
            local_sandbox_id: components["schemas"]["SandboxId"];
            message: string;
        };
        LocalSandboxes: {
            local_sandboxes: components["schemas"]["LocalSandbox"][];
            total_count: number;
        };
        LocalServer: {
            auth_data: {
                email: string;
                /** Format: int32 */
                imap_port: number;
                imap_server: string;
                /** @description Where a program in the sandbox reaches its mail. */
                in_sandbox: {
                    /** Format: int32 */
                    imap_port: number;
                    imap_server: string;
                    /** Format: int32 */
                    smtp_port: number;
                    smtp_server: string;
                };
                name: string;
                password: string;
                /** Format: int32 */
                smtp_port: number;
                smtp_server: string;
                use_ssl: boolean;
                use_starttls: boolean;
            } | null | ({
                /** @description The URLs for programs in the sandbox, under the same keys. */
                in_sandbox: {
                    [key: string]: string;
                };
            } & {
                [key: string]: string;
            });
            benchmark: string | null;
            id: string;
            /** @description A Streamable HTTP endpoint. It needs no key, so treat it as one. */
            mcp_server_url: string;
            metadata: components["schemas"]["ServerOrigin"];
            server_name: string;
            /** @description Always `occupied`. */
            status: string;
            tags: string[] | null;
            /** Format: date-time */
            updated_at: string;
        };
        Mailbox: {
            emails?: components["schemas"]["Email"][] | null;
        };
        MailData: {
            /** @description By address. */
            users?: {
                [key: string]: components["schemas"]["Mailbox"];
            };
        };
        MailDump: {
            data: components["schemas"]["MailData"];
            /** Format: date-time */
            dumped_at: string;
            sandbox_id: string;
            server_name: string;
        };
        MakeDirectory: {
            /** @description Missing parents are made too. */
            path: string;
            /** @description Whose rights apply; the sandbox's user by default. */
            user?: string | null;
        };
        /** @description What a sandbox uses now. A paused one uses only disk. */
        Metrics: {
            /**
             * Format: double
             * @description Since it last started or resumed.
             */
            cpu_seconds: number;
            /**
             * Format: double
             * @description In that time, how long it waited for a CPU that others were using. Null unless it runs on a host that counts this.
             */
            cpu_wait_seconds: number | null;
            /** Format: int64 */
            disk_bytes: number;
            /** Format: date-time */
            measured_at: string;
            /** Format: int64 */
            memory_bytes: number;
            /** @description Always `metrics`. */
            object: string;
            resources: components["schemas"]["Resources"];
            sandbox_id: components["schemas"]["SandboxId"];
            status: components["schemas"]["Status"];
        };
        MoveFile: {
            from: string;
            /** @description The new path itself, not a directory to move into. A file there is replaced, and missing parents are made. */
            to: string;
            /** @description Whose rights apply; the sandbox's user by default. */
            user?: string | null;
        };
        NamedExecution: {
            execution_name: string;
        };
        NamedExecutionLogs: {
            /**
             * Format: int64
             * @description The byte offset to ask for next.
             */
            cursor: number;
            logs: string;
            /** @description Stays `running` until the reply that holds the end of the log. */
            status: components["schemas"]["NamedExecutionPhase"];
        };
        /** @enum {string} */
        NamedExecutionPhase: "pending" | "running" | "completed" | "failed";
        NamedExecutionStarted: {
            execution_name: string;
            message: string;
        };
        NamedExecutionStatus: {
            status: components["schemas"]["NamedExecutionPhase"];
        };
        /** @enum {string} */
        NetworkActivity: "connection" | "lookup";
        /** @enum {string} */
        NetworkDefault: "allow" | "deny";
        /** @description A connection, or a look-up that got no answer. */
        NetworkLogEntry: {
            address: string | null;
            /** Format: int64 */
            bytes_received: number;
            /**
             * Format: int64
             * @description By the guest.
             */
            bytes_sent: number;
            /**
             * Format: date-time
             * @description Null while the connection is open.
             */
            ended_at: string | null;
            /** @description The gateway opened its TLS to fill in secrets, or to check the requests to a private name. */
            intercepted: boolean;
            kind: components["schemas"]["NetworkActivity"];
            /** @description Null if the guest dialled an address that it had not looked up. */
            name: string | null;
            /** Format: int32 */
            port: number | null;
            /** @description Why the verdict is not `allowed`. */
            reason: string | null;
            /** Format: date-time */
            started_at: string;
            verdict: components["schemas"]["NetworkVerdict"];
        };
        /**
         * @description A rule is a name, `*.name`, an address, a CIDR or `*`, with optional ports: `example.com:443,8000-8100`.
         *     A policy that has only `secrets` keeps the rules of the sandbox, or of its snapshot.
         */
        NetworkPolicy: {
            allow?: string[] | null;
            default?: components["schemas"]["NetworkDefault"] | null;
            /** @description Wins over `allow`. */
            deny?: string[] | null;
            /** @description If left out, the sandbox keeps the secrets that it has. */
            secrets?: components["schemas"]["NetworkSecret"][] | null;
        };
        /** @description A credential that the guest never sees. The gateway puts it into the headers of HTTPS requests to its hosts. */
        NetworkSecret: {
            /** @description The variable in which commands find a placeholder. */
            env: string;
            /** @description Also set this header to the value in every request to the hosts, with no placeholder needed. */
            header?: string | null;
            /** @description Names or wildcards; port 443 unless they say otherwise. */
            hosts: string[];
            /** @description Never in a reply. Leave it out to keep the stored value, which needs `hosts` unchanged. */
            value?: string | null;
        };
        /** @enum {string} */
        NetworkVerdict: "allowed" | "refused" | "cut" | "failed";
        /**
         * @description What happens to a sandbox when its lifetime is used up.
         * @enum {string}
         */
        OnDeadline: "destroy" | "pause";
        /** @description The payload of a `stdout` or `stderr` event. */
        OutputChunk: {
            data: string;
            /**
             * Format: int64
             * @description Bytes before `data` that were no longer kept when they were read.
             */
            skipped?: number | null;
        };
        /** @description A piece of one stream. As `utf8` it ends on a whole character. */
        OutputPage: {
            data: string;
            /** @description The command has finished and nothing follows this page. */
            eof: boolean;
            /** Format: int64 */
            next_offset: number;
            /**
             * Format: int64
             * @description Where `data` starts: later than asked if the bytes there are no longer kept.
             */
            offset: number;
            /**
             * Format: int64
             * @description How much the command has written to this stream so far.
             */
            total_bytes: number;
        };
        /** @enum {string} */
        OutputStream: "stdout" | "stderr";
        /** @description Part of a list, newest first. */
        Page_Execution: {
            data: components["schemas"]["Execution"][];
            has_more: boolean;
            /** @description Pass it as `starting_after` for the next page. */
            next_cursor: string | null;
        };
        /** @description Part of a list, newest first. */
        Page_Group: {
            data: components["schemas"]["Group"][];
            has_more: boolean;
            /** @description Pass it as `starting_after` for the next page. */
            next_cursor: string | null;
        };
        /** @description Part of a list, newest first. */
        Page_Sandbox: {
            data: components["schemas"]["Sandbox"][];
            has_more: boolean;
            /** @description Pass it as `starting_after` for the next page. */
            next_cursor: string | null;
        };
        /** @description Part of a list, newest first. */
        Page_Snapshot: {
            data: components["schemas"]["Snapshot"][];
            has_more: boolean;
            /** @description Pass it as `starting_after` for the next page. */
            next_cursor: string | null;
        };
        /** @description Part of a list, newest first. */
        Page_Volume: {
            data: components["schemas"]["Volume"][];
            has_more: boolean;
            /** @description Pass it as `starting_after` for the next page. */
            next_cursor: string | null;
        };
        /** @enum {string} */
        PauseReason: "requested" | "storage_limit" | "deadline" | "idle" | "server";
        Pool: {
            /** @description Always `pool`. */
            object: string;
            /**
             * Format: int32
             * @description Fewer than were asked for if the pool's memory ran out, or after two minutes, when it goes on filling.
             */
            ready: number;
        };
        PortClosed: {
            closed: boolean;
            /** Format: int32 */
            port: number;
        };
        Prepared: Record<string, never>;
        /** @description One server-sent event of preparing local sandboxes: `log`, then `done` or `error`. */
        PrepareEvent: {
            data: components["schemas"]["PrepareStep"];
            /** @enum {string} */
            event: "log";
        } | {
            data: components["schemas"]["Prepared"];
            /** @enum {string} */
            event: "done";
        } | {
            data: components["schemas"]["ErrorBody"];
            /** @enum {string} */
            event: "error";
        };
        PrepareServers: {
            benchmark?: string | null;
            /** @description Names, or `["ALL"]`. By default, all that the benchmark's client asks for. */
            server_names?: string[] | null;
        };
        PrepareStep: {
            /** @description What is being done now. */
            data: string;
        };
        Preview: {
            /** Format: date-time */
            created_at: string;
            /** Format: int32 */
            port: number;
            private: boolean;
            /** @description Unguessable. Whoever has it can use a public preview. */
            url: string;
        };
        /** @description A short-lived way into one private preview. */
        PreviewLink: {
            /** Format: date-time */
            expires_at: string;
            /** @description For scripts: send it in the header `X-Sandlot-Token`. */
            token: string;
            /** @description For browsers: it sets a cookie and redirects to the app. */
            url: string;
        };
        /** @description The first process of a command or a terminal. */
        Process: {
            /** @description Null unless it was started with `argv`. Cut likewise. */
            argv: string[] | null;
            /** @description The command line, or `argv` quoted for a shell, cut to about 4096 bytes. Null for a terminal's own shell. */
            command: string | null;
            /** @description Where it started. */
            cwd: string;
            execution_id: components["schemas"]["ExecutionId"] | null;
            /**
             * Format: int32
             * @description Its id inside the sandbox.
             */
            pid: number;
            /** @description It can be joined with `…/terminal?pid=`. */
            terminal: boolean;
            user: string;
        };
        ProjectId: string;
        Pruned: {
            /** Format: int64 */
            freed_bytes: number;
            /** @description The names that were removed. */
            names: string[];
        };
        PruneImages: {
            /**
             * @description Also removes built and imported images, which cannot be pulled again.
             * @default false
             */
            all?: boolean;
        };
        PullImage: {
            /** @description Does not ask the registry if the account has an image of that name. */
            if_missing?: boolean;
            /** @description An OCI reference, such as `python:3.13` or `registry.example/team/app@sha256:…`. */
            name: string;
            /** @description Answers with server-sent events: `log`, then `result` or `error`. */
            stream?: boolean;
        };
        /** @description A registry that the account has credentials for. */
        Registry: {
            /** @description `HOST` or `HOST:PORT`. */
            name: string;
            /** @description Always `registry`. */
            object: string;
            username: string;
        };
        /** @description Not `Debug`: it holds a password. */
        RegistryLogin: {
            /** @description A password or an access token. It is never returned. */
            password: string;
            username: string;
        };
        Resources: {
            /** Format: int32 */
            cpus: number;
            /** Format: int32 */
            disk_gib: number;
            /** Format: int32 */
            memory_mib: number;
        };
        RestoreSandbox: {
            /** @description A snapshot with the sandbox's image and size. */
            snapshot_id: components["schemas"]["SnapshotId"];
        };
        /** @description The payload of a `result` event. */
        ResultEvent: {
            data: components["schemas"]["CellResult"];
            /** @description It is the value of the cell's last expression. */
            is_main: boolean;
        };
        RunCode: {
            code: string;
            /** @description A name; the language's by default. A context that does not exist is made. */
            context?: string | null;
            /** @description Environment variables for this cell alone. */
            env?: {
                [key: string]: string;
            };
            language?: components["schemas"]["Language"] | null;
            /** @description Answer with server-sent events: `stdout`, `stderr` and `result`, then `exit` or `error`. */
            stream?: boolean;
            /**
             * Format: int64
             * @description Then the cell is interrupted: 1000 to 86400000; 60000 by default.
             */
            timeout_ms?: number | null;
        };
        Sandbox: {
            /** @description `firecracker`, `qemu` or `gvisor`. */
            backend: string;
            /** @description Why the server chose that backend. */
            backend_reason: string;
            /**
             * Format: double
             * @description The price of that time. An unmetered account is shown it but not charged.
             */
            cost_usd: number;
            /** Format: date-time */
            created_at: string;
            /** Format: date-time */
            deleted_at: string | null;
            /** @description What happened, where the reason alone does not tell. */
            end_detail: string | null;
            end_reason: components["schemas"]["EndReason"] | null;
            /**
             * Format: date-time
             * @description Its deadline. Null if it has none, and while a pause has stopped its clock.
             */
            expires_at: string | null;
            group: string | null;
            /** @description The names by which the other members of its group reach it. */
            hostnames: string[];
            id: components["schemas"]["SandboxId"];
            /** Format: int32 */
            idle_pause_seconds: number | null;
            image: string;
            /**
             * Format: date-time
             * @description While its clock is stopped, when it ends unless it is woken or extended.
             */
            kept_until: string | null;
            labels: {
                [key: string]: string;
            };
            /** @description Its memory could not be restored on this host, so its disk booted cold. */
            memory_lost: boolean;
            name: string | null;
            /** @description Always `sandbox`. */
            object: string;
            on_deadline: components["schemas"]["OnDeadline"];
            parent_id: components["schemas"]["SandboxId"] | null;
            pause_reason: components["schemas"]["PauseReason"] | null;
            /** Format: date-time */
            paused_at: string | null;
            project_id: components["schemas"]["ProjectId"];
            /**
             * Format: date-time
             * @description When it first ran. The lifetime counts from here.
             */
            ready_at: string | null;
            resources: components["schemas"]["Resources"];
            /**
             * Format: int64
             * @description Time spent running so far, without pauses.
             */
            running_seconds: number;
            /**
             * Format: int64
             * @description While its clock is stopped, the lifetime that a resume gives back.
             */
            seconds_left: number | null;
            /** @description The name of a size, or `custom`. */
            size: string;
            snapshot_id: components["schemas"]["SnapshotId"] | null;
            status: components["schemas"]["Status"];
            /**
             * Format: int64
             * @description The whole lifetime, extensions and further terms included, rounded up. Null without a deadline.
             */
            timeout_minutes: number | null;
            /** Format: double */
            usd_per_hour: number;
            /** @description Whom commands and file calls run as, unless they say otherwise. */
            user: string;
            volumes: components["schemas"]["VolumeMount"][];
        };
        SandboxId: string;
        SendSignal: {
            signal: components["schemas"]["Signal"];
        };
        ServerLog: {
            log: string;
        };
        ServerOrigin: {
            /** @description How a stand-in differs. */
            note: string | null;
            package: string;
            /** @description This is not the very server that the benchmark was made with. */
            stand_in: boolean;
            version: string;
        };
        /** @description A name such as `SIGTERM` or `int`, or Linux's number for it. */
        Signal: string | number;
        SignalSent: {
            /** Format: int32 */
            pid: number;
            /** @description Its full name, such as `SIGTERM`. */
            signal: string;
        };
        /** @description A sandbox's memory, processes and disk at one moment. It outlives the sandbox. */
        Snapshot: {
            backend: string;
            /** Format: date-time */
            created_at: string;
            id: components["schemas"]["SnapshotId"];
            image: string;
            name: string | null;
            /** @description Always `snapshot`. */
            object: string;
            project_id: components["schemas"]["ProjectId"];
            resources: components["schemas"]["Resources"];
            sandbox_id: components["schemas"]["SandboxId"];
            size: string;
            /**
             * Format: int64
             * @description What counts against the account's `max_stored_bytes`.
             */
            size_bytes: number;
        };
        SnapshotId: string;
        /**
         * @description What is already running in each new sandbox of an image. Give one of `command`, `argv` and `entrypoint`.
         *
         *     With neither `ready` nor `ready_port`, the image is ready when the command has exited with 0.
         */
        StartCommand: {
            /** @default null */
            argv?: string[] | null;
            /**
             * @description For the shell.
             * @default null
             */
            command?: string | null;
            /**
             * @description Runs the image's own `ENTRYPOINT` and `CMD`.
             * @default false
             */
            entrypoint?: boolean;
            /**
             * @description For the command and the check, over the image's.
             * @default {}
             */
            env?: {
                [key: string]: string;
            };
            /**
             * @description A shell command, repeated until it exits with 0.
             * @default null
             */
            ready?: string | null;
            /**
             * Format: int32
             * @description A TCP port that must be listening.
             * @default null
             */
            ready_port?: number | null;
            /**
             * Format: int32
             * @description How long it may take to be ready: 1 to 600, and 60 by default.
             * @default null
             */
            timeout_seconds?: number | null;
            /**
             * @description For the command and the check; by default the image's.
             * @default null
             */
            user?: string | null;
        };
        /** @enum {string} */
        Status: "provisioning" | "running" | "paused" | "deleting" | "deleted" | "failed";
        StdinWritten: {
            /** Format: int64 */
            bytes: number;
            closed: boolean;
        };
        TagImage: {
            /** @description The new name. An image that has it already loses it. */
            name: string;
        };
        ToolCall: {
            arguments: unknown;
            /**
             * Format: int64
             * @description Time in the queue included.
             */
            duration_ms: number;
            /** @description The JSON-RPC error, where there is no result. */
            error: unknown;
            /** @description An error, or a result with `isError`. */
            is_error: boolean;
            /** Format: int64 */
            number: number;
            result: unknown;
            server_name: string;
            /** Format: date-time */
            started_at: string;
            tool: string;
            /** @description A value was too long, and is a string that holds the start of its JSON. */
            truncated: boolean;
        };
        ToolCalls: {
            /**
             * Format: int64
             * @description What to ask for next.
             */
            cursor: number;
            /**
             * Format: int64
             * @description How many of the oldest calls the history no longer holds.
             */
            dropped: number;
            has_more: boolean;
            /** @description In the order in which they ended. */
            tool_calls: components["schemas"]["ToolCall"][];
        };
        Transcript: {
            data: components["schemas"]["TranscriptPiece"][];
            /** @description The command has finished and nothing follows. */
            eof: boolean;
            /** @description An offset was past its stream's end, as after a roll-back, so `data` starts at the beginning. */
            restarted: boolean;
            /** Format: int64 */
            stderr_offset: number;
            /**
             * Format: int64
             * @description Where to read on.
             */
            stdout_offset: number;
        };
        TranscriptPiece: {
            /** @description Whole characters. Bytes that are not UTF-8 become U+FFFD. */
            data: string;
            /**
             * Format: int64
             * @description Bytes of this stream before `data` that are no longer kept.
             */
            skipped: number;
            stream: components["schemas"]["OutputStream"];
        };
        UploadUrl: {
            /** Format: int32 */
            expires_in_minutes: number;
            /** @description Takes a `PUT` of a tar.gz, with no key. */
            upload_url: string;
        };
        /** @description One validation error of a request, as FastAPI writes it. */
        Violation: {
            input: unknown;
            /** @description `body` or `query`, then names and indices. */
            loc: unknown[];
            msg: string;
            type: string;
        };
        Volume: {
            /** Format: date-time */
            created_at: string;
            id: string;
            name: string;
            /** @description The node that has it, in a cluster. */
            node: string | null;
            /** @description Always `volume`. */
            object: string;
            project_id: components["schemas"]["ProjectId"];
            /**
             * Format: int32
             * @description All of it counts against the account's `max_stored_bytes`.
             */
            size_gib: number;
            /**
             * Format: int64
             * @description Null in a list, and while the volume's node is away.
             */
            used_bytes: number | null;
        };
        /** @description A volume at a path of a sandbox. */
        VolumeMount: {
            /** @description The name or id of a volume of the sandbox's project. */
            name: string;
            /** @description An absolute path. The directory is made if it is missing. */
            path: string;
            read_only?: boolean;
        };
        /** @description One server-sent event of a watch: `start`, then a `change` for each, until an `error` ends them. */
        WatchEvent: {
            data: components["schemas"]["WatchStarted"];
            /** @enum {string} */
            event: "start";
        } | {
            data: components["schemas"]["FileChange"];
            /** @enum {string} */
            event: "change";
        } | {
            data: components["schemas"]["ErrorBody"];
            /** @enum {string} */
            event: "error";
        };
        /** @description The payload of a watch's `start` event. No later change is missed. */
        WatchStarted: {
            /** @description The absolute path of the directory. */
            path: string;
        };
        WriteFile: {
            content: string;
            encoding?: components["schemas"]["Encoding"];
            /** @description Permission bits in octal, such as `"755"`. An existing file keeps its own by default. */
            mode?: string | null;
            /** @description A relative path starts in the sandbox's working directory. Missing parents are made. */
            path: string;
            /** @description Whose rights apply; the sandbox's user by default. */
            user?: string | null;
        };
    };
    responses: never;
    parameters: never;
    requestBodies: never;
    headers: never;
    pathItems: never;
}
export type AcquireLocalSandbox = components['schemas']['AcquireLocalSandbox'];
export type ArchiveUnpacked = components['schemas']['ArchiveUnpacked'];
export type Cell = components['schemas']['Cell'];
export type CellError = components['schemas']['CellError'];
export type CellEvent = components['schemas']['CellEvent'];
export type CellOutput = components['schemas']['CellOutput'];
export type CellResult = components['schemas']['CellResult'];
export type CodeContext = components['schemas']['CodeContext'];
export type CommitSandbox = components['schemas']['CommitSandbox'];
export type CreateContext = components['schemas']['CreateContext'];
export type CreateLink = components['schemas']['CreateLink'];
export type CreateSandbox = components['schemas']['CreateSandbox'];
export type CreateSnapshot = components['schemas']['CreateSnapshot'];
export type CreateVolume = components['schemas']['CreateVolume'];
export type DataDump = components['schemas']['DataDump'];
export type Deleted = components['schemas']['Deleted'];
export type DownloadUrl = components['schemas']['DownloadUrl'];
export type Email = components['schemas']['Email'];
export type EmailAttachment = components['schemas']['EmailAttachment'];
export type Encoding = components['schemas']['Encoding'];
export type EndReason = components['schemas']['EndReason'];
export type ErrorBody = components['schemas']['ErrorBody'];
export type ErrorCode = components['schemas']['ErrorCode'];
export type ErrorDetail = components['schemas']['ErrorDetail'];
export type ErrorKind = components['schemas']['ErrorKind'];
export type ExecRequest = components['schemas']['ExecRequest'];
export type Execution = components['schemas']['Execution'];
export type ExecutionEvent = components['schemas']['ExecutionEvent'];
export type ExecutionId = components['schemas']['ExecutionId'];
export type ExecutionStatus = components['schemas']['ExecutionStatus'];
export type ExposePort = components['schemas']['ExposePort'];
export type ExtendSandbox = components['schemas']['ExtendSandbox'];
export type FileChange = components['schemas']['FileChange'];
export type FileChangeKind = components['schemas']['FileChangeKind'];
export type FileContent = components['schemas']['FileContent'];
export type FileDeleted = components['schemas']['FileDeleted'];
export type FileEntry = components['schemas']['FileEntry'];
export type FileKind = components['schemas']['FileKind'];
export type FileListing = components['schemas']['FileListing'];
export type FileOrListing = components['schemas']['FileOrListing'];
export type FileWritten = components['schemas']['FileWritten'];
export type FillPool = components['schemas']['FillPool'];
export type ForkGroup = components['schemas']['ForkGroup'];
export type ForkLocalSandbox = components['schemas']['ForkLocalSandbox'];
export type ForkSandbox = components['schemas']['ForkSandbox'];
export type Group = components['schemas']['Group'];
export type Image = components['schemas']['Image'];
export type ImageEventImage = components['schemas']['ImageEvent_Image'];
export type ImageEventListImage = components['schemas']['ImageEvent_List_Image'];
export type ImageLog = components['schemas']['ImageLog'];
export type ImageRemoval = components['schemas']['ImageRemoval'];
export type ImageSource = components['schemas']['ImageSource'];
export type Initialized = components['schemas']['Initialized'];
export type Language = components['schemas']['Language'];
export type ListCodeContext = components['schemas']['List_CodeContext'];
export type ListImage = components['schemas']['List_Image'];
export type ListNetworkLogEntry = components['schemas']['List_NetworkLogEntry'];
export type ListPreview = components['schemas']['List_Preview'];
export type ListProcess = components['schemas']['List_Process'];
export type ListRegistry = components['schemas']['List_Registry'];
export type ListSandbox = components['schemas']['List_Sandbox'];
export type LocalError = components['schemas']['LocalError'];
export type LocalErrorDetail = components['schemas']['LocalErrorDetail'];
export type LocalSandbox = components['schemas']['LocalSandbox'];
export type LocalSandboxChanged = components['schemas']['LocalSandboxChanged'];
export type LocalSandboxes = components['schemas']['LocalSandboxes'];
export type LocalServer = components['schemas']['LocalServer'];
export type Mailbox = components['schemas']['Mailbox'];
export type MailData = components['schemas']['MailData'];
export type MailDump = components['schemas']['MailDump'];
export type MakeDirectory = components['schemas']['MakeDirectory'];
export type Metrics = components['schemas']['Metrics'];
export type MoveFile = components['schemas']['MoveFile'];
export type NamedExecution = components['schemas']['NamedExecution'];
export type NamedExecutionLogs = components['schemas']['NamedExecutionLogs'];
export type NamedExecutionPhase = components['schemas']['NamedExecutionPhase'];
export type NamedExecutionStarted = components['schemas']['NamedExecutionStarted'];
export type NamedExecutionStatus = components['schemas']['NamedExecutionStatus'];
export type NetworkActivity = components['schemas']['NetworkActivity'];
export type NetworkDefault = components['schemas']['NetworkDefault'];
export type NetworkLogEntry = components['schemas']['NetworkLogEntry'];
export type NetworkPolicy = components['schemas']['NetworkPolicy'];
export type NetworkSecret = components['schemas']['NetworkSecret'];
export type NetworkVerdict = components['schemas']['NetworkVerdict'];
export type OnDeadline = components['schemas']['OnDeadline'];
export type OutputChunk = components['schemas']['OutputChunk'];
export type OutputPage = components['schemas']['OutputPage'];
export type OutputStream = components['schemas']['OutputStream'];
export type PageExecution = components['schemas']['Page_Execution'];
export type PageGroup = components['schemas']['Page_Group'];
export type PageSandbox = components['schemas']['Page_Sandbox'];
export type PageSnapshot = components['schemas']['Page_Snapshot'];
export type PageVolume = components['schemas']['Page_Volume'];
export type PauseReason = components['schemas']['PauseReason'];
export type Pool = components['schemas']['Pool'];
export type PortClosed = components['schemas']['PortClosed'];
export type Prepared = components['schemas']['Prepared'];
export type PrepareEvent = components['schemas']['PrepareEvent'];
export type PrepareServers = components['schemas']['PrepareServers'];
export type PrepareStep = components['schemas']['PrepareStep'];
export type Preview = components['schemas']['Preview'];
export type PreviewLink = components['schemas']['PreviewLink'];
export type Process = components['schemas']['Process'];
export type ProjectId = components['schemas']['ProjectId'];
export type Pruned = components['schemas']['Pruned'];
export type PruneImages = components['schemas']['PruneImages'];
export type PullImage = components['schemas']['PullImage'];
export type Registry = components['schemas']['Registry'];
export type RegistryLogin = components['schemas']['RegistryLogin'];
export type Resources = components['schemas']['Resources'];
export type RestoreSandbox = components['schemas']['RestoreSandbox'];
export type ResultEvent = components['schemas']['ResultEvent'];
export type RunCode = components['schemas']['RunCode'];
export type Sandbox = components['schemas']['Sandbox'];
export type SandboxId = components['schemas']['SandboxId'];
export type SendSignal = components['schemas']['SendSignal'];
export type ServerLog = components['schemas']['ServerLog'];
export type ServerOrigin = components['schemas']['ServerOrigin'];
export type Signal = components['schemas']['Signal'];
export type SignalSent = components['schemas']['SignalSent'];
export type Snapshot = components['schemas']['Snapshot'];
export type SnapshotId = components['schemas']['SnapshotId'];
export type StartCommand = components['schemas']['StartCommand'];
export type Status = components['schemas']['Status'];
export type StdinWritten = components['schemas']['StdinWritten'];
export type TagImage = components['schemas']['TagImage'];
export type ToolCall = components['schemas']['ToolCall'];
export type ToolCalls = components['schemas']['ToolCalls'];
export type Transcript = components['schemas']['Transcript'];
export type TranscriptPiece = components['schemas']['TranscriptPiece'];
export type UploadUrl = components['schemas']['UploadUrl'];
export type Violation = components['schemas']['Violation'];
export type Volume = components['schemas']['Volume'];
export type VolumeMount = components['schemas']['VolumeMount'];
export type WatchEvent = components['schemas']['WatchEvent'];
export type WatchStarted = components['schemas']['WatchStarted'];
export type WriteFile = components['schemas']['WriteFile'];
export type $defs = Record<string, never>;
export interface operations {
    list_local_sandboxes: {
        parameters: {
            query?: never;
            path?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["LocalSandboxes"];
                };
            };
        };
    };
    acquire_local_sandbox: {
        parameters: {
            query?: never;
            path?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["AcquireLocalSandbox"];
            };
        };
        responses: {
            201: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["LocalSandbox"];
                };
            };
        };
    };
    get_local_sandbox: {
        parameters: {
            query?: never;
            path: {
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["LocalSandbox"];
                };
            };
        };
    };
    release_local_sandbox: {
        parameters: {
            query?: never;
            path: {
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["LocalSandboxChanged"];
                };
            };
        };
    };
    dump_workspace: {
        parameters: {
            query?: never;
            path: {
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["DownloadUrl"];
                };
            };
        };
    };
    start_named_execution: {
        parameters: {
            query?: never;
            path: {
                id: string;
            };
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["NamedExecution"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["NamedExecutionStarted"];
                };
            };
        };
    };
    get_named_execution_logs: {
        parameters: {
            query: {
                cursor?: number;
                execution_name: string;
            };
            path: {
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["NamedExecutionLogs"];
                };
            };
        };
    };
    get_named_execution_status: {
        parameters: {
            query: {
                execution_name: string;
            };
            path: {
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["NamedExecutionStatus"];
                };
            };
        };
    };
    get_execution_upload_url: {
        parameters: {
            query?: never;
            path: {
                id: string;
            };
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["NamedExecution"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["UploadUrl"];
                };
            };
        };
    };
    export_artifacts: {
        parameters: {
            query?: never;
            path: {
                id: string;
            };
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["NamedExecution"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["DownloadUrl"];
                };
            };
        };
    };
    fork_local_sandbox: {
        parameters: {
            query?: never;
            path: {
                id: string;
            };
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["ForkLocalSandbox"];
            };
        };
        responses: {
            201: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["LocalSandboxes"];
                };
            };
        };
    };
    initialize_workspace: {
        parameters: {
            query?: never;
            path: {
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Initialized"];
                };
            };
        };
    };
    reset_local_sandbox: {
        parameters: {
            query?: never;
            path: {
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["LocalSandboxChanged"];
                };
            };
        };
    };
    get_server_log: {
        parameters: {
            query?: never;
            path: {
                id: string;
                server_name: string;
            };
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ServerLog"];
                };
            };
        };
    };
    list_tool_calls: {
        parameters: {
            query?: {
                cursor?: number;
            };
            path: {
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ToolCalls"];
                };
            };
        };
    };
    get_workspace_upload_url: {
        parameters: {
            query?: never;
            path: {
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["UploadUrl"];
                };
            };
        };
    };
    dump_canvas: {
        parameters: {
            query?: never;
            path: {
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["DataDump"];
                };
            };
        };
    };
    initialize_canvas: {
        parameters: {
            query?: never;
            path: {
                id: string;
            };
        };
        requestBody?: {
            content: {
                "application/json": Record<string, never> | null;
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Initialized"];
                };
            };
        };
    };
    dump_google_cloud: {
        parameters: {
            query?: never;
            path: {
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["DataDump"];
                };
            };
        };
    };
    initialize_google_cloud: {
        parameters: {
            query?: never;
            path: {
                id: string;
            };
        };
        requestBody?: {
            content: {
                "application/json": Record<string, never> | null;
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Initialized"];
                };
            };
        };
    };
    dump_mail: {
        parameters: {
            query?: never;
            path: {
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["MailDump"];
                };
            };
        };
    };
    initialize_mail: {
        parameters: {
            query?: never;
            path: {
                id: string;
            };
        };
        requestBody?: {
            content: {
                "application/json": components["schemas"]["MailData"] | null;
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Initialized"];
                };
            };
        };
    };
    prepare_servers: {
        parameters: {
            query?: never;
            path?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["PrepareServers"];
            };
        };
        responses: {
            /** @description Its events */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "text/event-stream": components["schemas"]["PrepareEvent"];
                };
            };
        };
    };
    get_execution: {
        parameters: {
            query?: {
                /** @description Wait this long for the command to finish, up to 600000. */
                wait_ms?: number;
            };
            path: {
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description The execution, with its output so far */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Execution"];
                };
            };
        };
    };
    stop_execution: {
        parameters: {
            query?: never;
            path: {
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description The finished execution */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Execution"];
                };
            };
        };
    };
    join_execution: {
        parameters: {
            query?: {
                /** @description How the `data` of events is written. */
                encoding?: "utf8" | "base64";
            };
            path: {
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description Its events */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "text/event-stream": components["schemas"]["ExecutionEvent"];
                };
            };
        };
    };
    read_output: {
        parameters: {
            query?: {
                /** @description Answer with JSON in this encoding, not with bare bytes. */
                encoding?: "utf8" | "base64";
                /** @description The most bytes to return: 4 to 1048576, the default. */
                limit?: number;
                /** @description In bytes from the start of that stream. */
                offset?: number;
                stream?: "stdout" | "stderr";
                /** @description Wait this long if there is nothing at `offset` yet, up to 600000. */
                wait_ms?: number;
            };
            path: {
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description Exact bytes, or JSON if `encoding` is given */
            200: {
                headers: {
                    "X-Sandlot-Eof"?: boolean;
                    "X-Sandlot-Next-Offset"?: number;
                    "X-Sandlot-Offset"?: number;
                    "X-Sandlot-Total-Bytes"?: number;
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["OutputPage"];
                    "application/octet-stream": string;
                };
            };
        };
    };
    signal_execution: {
        parameters: {
            query?: never;
            path: {
                id: string;
            };
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["SendSignal"];
            };
        };
        responses: {
            /** @description It was sent */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["SignalSent"];
                };
            };
        };
    };
    write_stdin: {
        parameters: {
            query?: {
                /** @description End the input after these bytes. */
                close?: boolean;
            };
            path: {
                id: string;
            };
        };
        requestBody: {
            content: {
                "application/octet-stream": string;
            };
        };
        responses: {
            /** @description The input was taken */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["StdinWritten"];
                };
            };
        };
    };
    read_transcript: {
        parameters: {
            query?: {
                /** @description From the reply before; 0 by default. */
                stderr_offset?: number;
                /** @description From the reply before; 0 by default. */
                stdout_offset?: number;
            };
            path: {
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description All that is kept from those offsets on */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Transcript"];
                };
            };
        };
    };
    list_groups: {
        parameters: {
            query?: {
                /** @description 1 to 100; 20 by default. */
                limit?: number;
                /** @description A project's id or name. */
                project_id?: string;
                /** @description The `next_cursor` of the page before. */
                starting_after?: string;
            };
            path?: never;
        };
        requestBody?: never;
        responses: {
            /** @description By name */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Page_Group"];
                };
            };
        };
    };
    get_group: {
        parameters: {
            query?: {
                /** @description The id or name of the group's project; the key's project by default. */
                project_id?: string;
            };
            path: {
                /** @description The group */
                name: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description The group and its members */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Group"];
                };
            };
        };
    };
    destroy_group: {
        parameters: {
            query?: {
                /** @description The id or name of the group's project; the key's project by default. */
                project_id?: string;
            };
            path: {
                /** @description The group */
                name: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description It is gone */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Deleted"];
                };
            };
        };
    };
    fork_group: {
        parameters: {
            query?: {
                /** @description The id or name of the group's project; the key's project by default. */
                project_id?: string;
            };
            header?: {
                /** @description Makes a retry safe for 24 hours */
                "Idempotency-Key"?: string | null;
            };
            path: {
                /** @description The group */
                name: string;
            };
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["ForkGroup"];
            };
        };
        responses: {
            /** @description The copies that this Idempotency-Key made before */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["List_Sandbox"];
                };
            };
            /** @description The running copies, in the order of the members */
            201: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["List_Sandbox"];
                };
            };
        };
    };
    list_images: {
        parameters: {
            query?: never;
            path?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["List_Image"];
                };
            };
        };
    };
    get_image: {
        parameters: {
            query?: never;
            path: {
                /** @description Percent-encoded */
                name: string;
            };
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Image"];
                };
            };
        };
    };
    delete_image: {
        parameters: {
            query?: never;
            path: {
                /** @description Percent-encoded */
                name: string;
            };
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Deleted"];
                };
            };
        };
    };
    save_image: {
        parameters: {
            query?: never;
            path: {
                /** @description Percent-encoded */
                name: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description The archive */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/x-tar": string;
                };
            };
        };
    };
    preview_image_removal: {
        parameters: {
            query?: never;
            path: {
                /** @description Percent-encoded */
                name: string;
            };
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ImageRemoval"];
                };
            };
        };
    };
    set_start_command: {
        parameters: {
            query?: never;
            path: {
                /** @description Percent-encoded */
                name: string;
            };
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["StartCommand"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Image"];
                };
            };
        };
    };
    clear_start_command: {
        parameters: {
            query?: never;
            path: {
                /** @description Percent-encoded */
                name: string;
            };
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Image"];
                };
            };
        };
    };
    tag_image: {
        parameters: {
            query?: never;
            path: {
                /** @description Percent-encoded */
                name: string;
            };
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["TagImage"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Image"];
                };
            };
        };
    };
    build_image: {
        parameters: {
            query: {
                /** @description Values for `ARG`s, as a JSON object of strings. */
                args?: string;
                /** @description Its path in the context; `Dockerfile` by default. */
                dockerfile?: string;
                /** @description Set it if the context holds secrets. A server too old to keep them out of the image then refuses the build. */
                has_secrets?: boolean;
                name: string;
                /** @description Runs every step again. */
                no_cache?: boolean;
                /** @description The size of the sandboxes that run the steps. */
                size?: string;
                /** @description Answers with server-sent events: `log`, then `result` or `error`. */
                stream?: boolean;
                /** @description The stage to build; by default the last. */
                target?: string;
            };
            path?: never;
        };
        /** @description The context, plain or with gzip, zstd or xz */
        requestBody?: {
            content: {
                "application/x-tar": unknown;
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Image"];
                    "text/event-stream": components["schemas"]["ImageEvent_Image"];
                };
            };
        };
    };
    import_images: {
        parameters: {
            query?: {
                /** @description In place of the archive's tags. The archive must then hold one image. */
                name?: string;
                /** @description Answers with server-sent events: `log`, then `result` or `error`. */
                stream?: boolean;
            };
            path?: never;
        };
        /** @description The archive, plain or with gzip, zstd or xz */
        requestBody?: {
            content: {
                "application/x-tar": unknown;
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["List_Image"];
                    "text/event-stream": components["schemas"]["ImageEvent_List_Image"];
                };
            };
        };
    };
    prune_images: {
        parameters: {
            query?: never;
            path?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["PruneImages"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Pruned"];
                };
            };
        };
    };
    pull_image: {
        parameters: {
            query?: never;
            path?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["PullImage"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Image"];
                    "text/event-stream": components["schemas"]["ImageEvent_Image"];
                };
            };
        };
    };
    fill_pool: {
        parameters: {
            query?: never;
            path?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["FillPool"];
            };
        };
        responses: {
            /** @description How many are ready */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Pool"];
                };
            };
        };
    };
    list_registries: {
        parameters: {
            query?: never;
            path?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["List_Registry"];
                };
            };
        };
    };
    save_registry: {
        parameters: {
            query?: never;
            path: {
                /** @description HOST or HOST:PORT */
                name: string;
            };
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["RegistryLogin"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Registry"];
                };
            };
        };
    };
    delete_registry: {
        parameters: {
            query?: never;
            path: {
                /** @description HOST or HOST:PORT */
                name: string;
            };
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Deleted"];
                };
            };
        };
    };
    list_sandboxes: {
        parameters: {
            query?: {
                /** @description Lists ended sandboxes too. */
                include_deleted?: boolean;
                /** @description `key=value`, or `key` for any value. Several, joined by commas, must all match. */
                label?: string;
                /** @description 1 to 100; 20 by default. */
                limit?: number;
                /** @description Lists the forks of this sandbox. */
                parent_id?: string;
                /** @description A project's id or name. */
                project_id?: string;
                /** @description The `next_cursor` of the page before. */
                starting_after?: string;
                status?: "provisioning" | "running" | "paused" | "deleting" | "deleted" | "failed";
            };
            path?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Newest first */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Page_Sandbox"];
                };
            };
        };
    };
    create_sandbox: {
        parameters: {
            query?: never;
            header?: {
                /** @description Makes a retry safe for 24 hours */
                "Idempotency-Key"?: string | null;
            };
            path?: never;
        };
        requestBody: {
            content: {
                /**
                 * @example {
                 *       "name": "example",
                 *       "timeout_minutes": 15
                 *     }
                 */
                "application/json": components["schemas"]["CreateSandbox"];
            };
        };
        responses: {
            /** @description The sandbox that this Idempotency-Key made before */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Sandbox"];
                };
            };
            /** @description The running sandbox */
            201: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Sandbox"];
                };
            };
        };
    };
    get_sandbox: {
        parameters: {
            query?: never;
            path: {
                /** @description The sandbox */
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description The sandbox */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Sandbox"];
                };
            };
        };
    };
    destroy_sandbox: {
        parameters: {
            query?: never;
            path: {
                /** @description The sandbox */
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description The sandbox */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Sandbox"];
                };
            };
        };
    };
    download_archive: {
        parameters: {
            query: {
                format?: "tar" | "tar.gz";
                /** @description The directory, which becomes `.` in the archive. */
                path: string;
                /** @description Whose rights apply; the sandbox's user by default. */
                user?: string;
            };
            path: {
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description The archive, rooted at `.` */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/gzip": string;
                    "application/x-tar": string;
                };
            };
        };
    };
    upload_archive: {
        parameters: {
            query: {
                path: string;
                /** @description Whose rights apply; the sandbox's user by default. */
                user?: string;
            };
            path: {
                id: string;
            };
        };
        requestBody: {
            content: {
                "application/octet-stream": string;
            };
        };
        responses: {
            /** @description It is unpacked */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ArchiveUnpacked"];
                };
            };
        };
    };
    run_code: {
        parameters: {
            query?: never;
            path: {
                id: string;
            };
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["RunCode"];
            };
        };
        responses: {
            /** @description The cell, or its events */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Cell"];
                    "text/event-stream": components["schemas"]["CellEvent"];
                };
            };
        };
    };
    list_contexts: {
        parameters: {
            query?: never;
            path: {
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description Oldest first */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["List_CodeContext"];
                };
            };
        };
    };
    create_context: {
        parameters: {
            query?: never;
            path: {
                id: string;
            };
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["CreateContext"];
            };
        };
        responses: {
            /** @description The context, with its kernel ready */
            201: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["CodeContext"];
                };
            };
        };
    };
    delete_context: {
        parameters: {
            query?: never;
            path: {
                /** @description Its name */
                context: string;
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description It is gone */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Deleted"];
                };
            };
        };
    };
    restart_context: {
        parameters: {
            query?: never;
            path: {
                /** @description Its name */
                context: string;
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description The context, with a new kernel */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["CodeContext"];
                };
            };
        };
    };
    exec: {
        parameters: {
            query?: never;
            header?: {
                /** @description A retry with the same key joins the first command */
                "Idempotency-Key"?: string | null;
            };
            path: {
                id: string;
            };
        };
        requestBody: {
            content: {
                /**
                 * @example {
                 *       "command": "echo hello"
                 *     }
                 */
                "application/json": components["schemas"]["ExecRequest"];
            };
        };
        responses: {
            /** @description The execution, or its events */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Execution"];
                    "text/event-stream": components["schemas"]["ExecutionEvent"];
                };
            };
        };
    };
    list_executions: {
        parameters: {
            query?: {
                /** @description 1 to 100; 20 by default. */
                limit?: number;
                /** @description The `next_cursor` of the page before. */
                starting_after?: string;
                status?: "running" | "completed" | "timeout" | "cancelled";
            };
            path: {
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description One page */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Page_Execution"];
                };
            };
        };
    };
    extend_sandbox: {
        parameters: {
            query?: never;
            path: {
                /** @description The sandbox */
                id: string;
            };
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["ExtendSandbox"];
            };
        };
        responses: {
            /** @description The sandbox */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Sandbox"];
                };
            };
        };
    };
    read_file: {
        parameters: {
            query?: {
                encoding?: "utf8" | "base64";
                /** @description Read at most this many bytes: 4 to 16777216. Without it, a larger file is an error. */
                limit?: number;
                /** @description List a directory. */
                list?: boolean;
                /** @description Read from this byte on. */
                offset?: number;
                /** @description Required to read; a listing is of the working directory by default. */
                path?: string;
                /** @description List its subdirectories too. Symbolic links are not followed. */
                recursive?: boolean;
                /** @description Whose rights apply; the sandbox's user by default. */
                user?: string;
            };
            path: {
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description The content, or with `list` the entries */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["FileOrListing"];
                };
            };
        };
    };
    write_file: {
        parameters: {
            query?: never;
            path: {
                id: string;
            };
        };
        requestBody: {
            content: {
                /**
                 * @example {
                 *       "path": "hello.txt",
                 *       "content": "hello"
                 *     }
                 */
                "application/json": components["schemas"]["WriteFile"];
            };
        };
        responses: {
            /** @description The file is in place */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["FileWritten"];
                };
            };
        };
    };
    delete_file: {
        parameters: {
            query: {
                path: string;
                /** @description Delete a directory with all that it holds. */
                recursive?: boolean;
                /** @description Whose rights apply; the sandbox's user by default. */
                user?: string;
            };
            path: {
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description It is gone */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["FileDeleted"];
                };
            };
        };
    };
    make_directory: {
        parameters: {
            query?: never;
            path: {
                id: string;
            };
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["MakeDirectory"];
            };
        };
        responses: {
            /** @description It was there already */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["FileEntry"];
                };
            };
            /** @description The new directory */
            201: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["FileEntry"];
                };
            };
        };
    };
    move_file: {
        parameters: {
            query?: never;
            path: {
                id: string;
            };
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["MoveFile"];
            };
        };
        responses: {
            /** @description Its entry at the new path */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["FileEntry"];
                };
            };
        };
    };
    download_file: {
        parameters: {
            query: {
                path: string;
                /** @description Whose rights apply; the sandbox's user by default. */
                user?: string;
            };
            path: {
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description The bytes */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/octet-stream": string;
                };
            };
        };
    };
    upload_file: {
        parameters: {
            query: {
                /** @description Permission bits in octal, such as `755`. An existing file keeps its own by default. */
                mode?: string;
                path: string;
                /** @description Whose rights apply; the sandbox's user by default. */
                user?: string;
            };
            path: {
                id: string;
            };
        };
        requestBody: {
            content: {
                "application/octet-stream": string;
            };
        };
        responses: {
            /** @description The file is in place */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["FileWritten"];
                };
            };
        };
    };
    stat_file: {
        parameters: {
            query: {
                path: string;
                /** @description Whose rights apply; the sandbox's user by default. */
                user?: string;
            };
            path: {
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description Its entry */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["FileEntry"];
                };
            };
        };
    };
    watch_directory: {
        parameters: {
            query: {
                /** @description A directory. */
                path: string;
                /** @description Watch its subdirectories too. Symbolic links are not followed. */
                recursive?: boolean;
                /** @description Whose rights apply; the sandbox's user by default. */
                user?: string;
            };
            path: {
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description The events */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "text/event-stream": components["schemas"]["WatchEvent"];
                };
            };
        };
    };
    fork_sandbox: {
        parameters: {
            query?: never;
            header?: {
                /** @description Makes a retry safe for 24 hours */
                "Idempotency-Key"?: string | null;
            };
            path: {
                /** @description The sandbox */
                id: string;
            };
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["ForkSandbox"];
            };
        };
        responses: {
            /** @description The children that this Idempotency-Key made before */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["List_Sandbox"];
                };
            };
            /** @description The running children */
            201: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["List_Sandbox"];
                };
            };
        };
    };
    commit_sandbox: {
        parameters: {
            query?: never;
            path: {
                id: string;
            };
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["CommitSandbox"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Image"];
                    "text/event-stream": components["schemas"]["ImageEvent_Image"];
                };
            };
        };
    };
    get_metrics: {
        parameters: {
            query?: never;
            path: {
                /** @description The sandbox */
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description What it uses now */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Metrics"];
                };
            };
        };
    };
    get_network_policy: {
        parameters: {
            query?: never;
            path: {
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["NetworkPolicy"];
                };
            };
        };
    };
    set_network_policy: {
        parameters: {
            query?: never;
            path: {
                id: string;
            };
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["NetworkPolicy"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["NetworkPolicy"];
                };
            };
        };
    };
    get_network_log: {
        parameters: {
            query?: {
                /** @description Lists only the entries with this verdict. */
                verdict?: "allowed" | "refused" | "cut" | "failed";
            };
            path: {
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["List_NetworkLogEntry"];
                };
            };
        };
    };
    pause_sandbox: {
        parameters: {
            query?: never;
            path: {
                /** @description The sandbox */
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description The sandbox */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Sandbox"];
                };
            };
        };
    };
    list_ports: {
        parameters: {
            query?: never;
            path: {
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description The previews, by port */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["List_Preview"];
                };
            };
        };
    };
    expose_port: {
        parameters: {
            query?: never;
            path: {
                id: string;
            };
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["ExposePort"];
            };
        };
        responses: {
            /** @description The preview */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Preview"];
                };
            };
        };
    };
    close_port: {
        parameters: {
            query?: never;
            path: {
                id: string;
                port: number;
            };
        };
        requestBody?: never;
        responses: {
            /** @description It is closed */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["PortClosed"];
                };
            };
        };
    };
    create_link: {
        parameters: {
            query?: never;
            path: {
                id: string;
                port: number;
            };
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["CreateLink"];
            };
        };
        responses: {
            /** @description The link */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["PreviewLink"];
                };
            };
        };
    };
    list_processes: {
        parameters: {
            query?: never;
            path: {
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description By process id */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["List_Process"];
                };
            };
        };
    };
    signal_process: {
        parameters: {
            query?: never;
            path: {
                id: string;
                pid: number;
            };
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["SendSignal"];
            };
        };
        responses: {
            /** @description It was sent */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["SignalSent"];
                };
            };
        };
    };
    restore_sandbox: {
        parameters: {
            query?: never;
            path: {
                /** @description The sandbox */
                id: string;
            };
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["RestoreSandbox"];
            };
        };
        responses: {
            /** @description The sandbox */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Sandbox"];
                };
            };
        };
    };
    resume_sandbox: {
        parameters: {
            query?: never;
            path: {
                /** @description The sandbox */
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description The sandbox */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Sandbox"];
                };
            };
        };
    };
    create_snapshot: {
        parameters: {
            query?: never;
            path: {
                /** @description The sandbox */
                id: string;
            };
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["CreateSnapshot"];
            };
        };
        responses: {
            /** @description The snapshot */
            201: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Snapshot"];
                };
            };
        };
    };
    open_ssh: {
        parameters: {
            query?: never;
            path: {
                /** @description The sandbox */
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description The WebSocket is open */
            101: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
        };
    };
    open_terminal: {
        parameters: {
            query?: {
                /** @description 80 by default. */
                cols?: number;
                /** @description A shell command line; an interactive shell by default. */
                command?: string;
                cwd?: string;
                /** @description Let the terminal outlive this connection. The first message then gives its `pid`. */
                keep?: boolean;
                /** @description Join this terminal instead of opening one. Only `cols` and `rows` go with it. */
                pid?: number;
                /** @description 24 by default. */
                rows?: number;
                /** @description The value of `TERM`; `xterm-256color` by default. */
                term?: string;
                user?: string;
            };
            path: {
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description The WebSocket is open */
            101: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
        };
    };
    open_tunnel: {
        parameters: {
            query: {
                /** @description When the port's server has finished sending, send an empty frame, and close only once the client has sent one too. */
                half_close?: boolean;
                /** @description A TCP port that a server in the sandbox listens on, at any address. */
                port: number;
            };
            path: {
                /** @description The sandbox */
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description The WebSocket is open */
            101: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
        };
    };
    list_snapshots: {
        parameters: {
            query?: {
                /** @description 1 to 100; 20 by default. */
                limit?: number;
                /** @description Lists those taken of this sandbox. */
                sandbox_id?: string;
                /** @description The `next_cursor` of the page before. */
                starting_after?: string;
            };
            path?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Newest first */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Page_Snapshot"];
                };
            };
        };
    };
    get_snapshot: {
        parameters: {
            query?: never;
            path: {
                /** @description The snapshot */
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description The snapshot */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Snapshot"];
                };
            };
        };
    };
    delete_snapshot: {
        parameters: {
            query?: never;
            path: {
                /** @description The snapshot */
                id: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description It is gone */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Deleted"];
                };
            };
        };
    };
    list_volumes: {
        parameters: {
            query?: {
                /** @description 1 to 100; 20 by default. */
                limit?: number;
                /** @description Lists those of this project, by its id or name. */
                project_id?: string;
                /** @description The `next_cursor` of the page before. */
                starting_after?: string;
            };
            path?: never;
        };
        requestBody?: never;
        responses: {
            /** @description Newest first */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Page_Volume"];
                };
            };
        };
    };
    create_volume: {
        parameters: {
            query?: never;
            path?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["CreateVolume"];
            };
        };
        responses: {
            /** @description The volume */
            201: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Volume"];
                };
            };
        };
    };
    get_volume: {
        parameters: {
            query?: never;
            path: {
                /** @description The volume's name or id */
                name: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description The volume */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Volume"];
                };
            };
        };
    };
    delete_volume: {
        parameters: {
            query?: never;
            path: {
                /** @description The volume's name or id */
                name: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description It is gone */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Deleted"];
                };
            };
        };
    };
    read_volume_file: {
        parameters: {
            query?: {
                encoding?: "utf8" | "base64";
                /** @description Read at most this many bytes: 4 to 16777216. Without it, a larger file is an error. */
                limit?: number;
                /** @description List a directory. */
                list?: boolean;
                /** @description Read from this byte on. */
                offset?: number;
                /** @description Required to read; a listing is of the working directory by default. */
                path?: string;
                /** @description List its subdirectories too. Symbolic links are not followed. */
                recursive?: boolean;
                /** @description Whose rights apply; the sandbox's user by default. */
                user?: string;
            };
            path: {
                /** @description The volume's name or id */
                name: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description The content, or with `list` the entries */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["FileOrListing"];
                };
            };
        };
    };
    write_volume_file: {
        parameters: {
            query?: never;
            path: {
                /** @description The volume's name or id */
                name: string;
            };
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["WriteFile"];
            };
        };
        responses: {
            /** @description The file is on disk */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["FileWritten"];
                };
            };
        };
    };
    delete_volume_file: {
        parameters: {
            query: {
                path: string;
                /** @description Delete a directory with all that it holds. */
                recursive?: boolean;
                /** @description Whose rights apply; the sandbox's user by default. */
                user?: string;
            };
            path: {
                /** @description The volume's name or id */
                name: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description It is gone */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["FileDeleted"];
                };
            };
        };
    };
    make_volume_directory: {
        parameters: {
            query?: never;
            path: {
                /** @description The volume's name or id */
                name: string;
            };
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["MakeDirectory"];
            };
        };
        responses: {
            /** @description It was there already */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["FileEntry"];
                };
            };
            /** @description The new directory */
            201: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["FileEntry"];
                };
            };
        };
    };
    move_volume_file: {
        parameters: {
            query?: never;
            path: {
                /** @description The volume's name or id */
                name: string;
            };
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["MoveFile"];
            };
        };
        responses: {
            /** @description What is now at `to` */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["FileEntry"];
                };
            };
        };
    };
    download_volume_file: {
        parameters: {
            query: {
                path: string;
                /** @description Whose rights apply; the sandbox's user by default. */
                user?: string;
            };
            path: {
                /** @description The volume's name or id */
                name: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description The bytes */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/octet-stream": string;
                };
            };
        };
    };
    upload_volume_file: {
        parameters: {
            query: {
                /** @description Permission bits in octal, such as `755`. An existing file keeps its own by default. */
                mode?: string;
                path: string;
                /** @description Whose rights apply; the sandbox's user by default. */
                user?: string;
            };
            path: {
                /** @description The volume's name or id */
                name: string;
            };
        };
        requestBody: {
            content: {
                "application/octet-stream": string;
            };
        };
        responses: {
            /** @description The file is on disk */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["FileWritten"];
                };
            };
        };
    };
    stat_volume_file: {
        parameters: {
            query: {
                path: string;
                /** @description Whose rights apply; the sandbox's user by default. */
                user?: string;
            };
            path: {
                /** @description The volume's name or id */
                name: string;
            };
        };
        requestBody?: never;
        responses: {
            /** @description What is at the path */
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["FileEntry"];
                };
            };
        };
    };
}
