// The parts of the public API's replies that the dashboard reads. /openapi.json is the authority.

export interface Resources { cpus: number; memory_mib: number; disk_gib: number }
export interface Size extends Resources { name: string; usd_per_hour: number }
export interface Sandbox {
  id: string; name: string | null; status: string; backend: string; image: string; size: string; user: string;
  resources: Resources; labels: Record<string, string>; parent_id: string | null; cost_usd: number;
  created_at: string; expires_at: string | null; deleted_at: string | null;
  kept_until: string | null; seconds_left: number | null; pause_reason: string | null;
  end_reason: string | null; end_detail: string | null; memory_lost: boolean;
  project_id: string; group: string | null; hostnames: string[]; volumes: { name: string; path: string; read_only: boolean }[];
}
export interface Group { name: string; project_id: string; sandboxes: Sandbox[] }
export interface Volume { id: string; name: string; project_id: string; size_gib: number; created_at: string }
export interface Execution {
  id: string; command: string; status: string; exit_code: number | null; message: string | null;
  started_at: string; duration_ms: number;
}
export interface FileEntry { name: string; type: string; size_bytes: number; modified_at: string | null; target: string | null }
export interface Preview { port: number; url: string; private: boolean }
export interface Connection {
  kind: string; name: string | null; address: string | null; port: number | null; verdict: string;
  reason: string | null; bytes_sent: number; bytes_received: number; started_at: string;
}
export interface Snapshot { id: string; name: string | null; size_bytes: number; created_at: string }
export interface HostedServer {
  server_name: string; mcp_server_url: string; metadata: { package: string; version: string; stand_in: boolean };
}
export interface Key {
  id: string; name: string | null; hint: string; admin: boolean; project_id: string | null; sandbox_id: string | null;
  created_at: string; expires_at: string | null; oauth: { redirect_uri: string; refreshed_at: string } | null;
}
export interface Project { id: string; name: string; default: boolean }
export interface Account {
  id: string; name: string; credit_usd: number | null; active_sandboxes: number; stored_bytes: number;
  limits: { max_sandboxes: number | null; max_lifetime_seconds: number | null };
}
export interface OwnAccount extends Account { current_key: Key; sizes: Size[] }
export interface Day { date: string; spent_usd: number; sandbox_seconds: number }
export interface LedgerEntry {
  number: number; kind: string; amount_micro_usd: number; balance_micro_usd: number;
  sandbox_id: string | null; sandbox_name: string | null; note: string | null; created_at: string;
}
export interface Image { name: string; source: string; bytes: number; user: string; created_at: string | null }

/** What a page is given. The signal fires when the person leaves it. */
export interface Visit { account: OwnAccount; path: string[]; signal: AbortSignal }
export type Child = Node | string | false | null | undefined | Child[];
