//! The lifecycle against a node that can be made to fail or stall at any call. The behaviour suite
//! covers real guests; these cover the moments that it cannot hit on purpose.

mod crashes;
mod credit;
mod fake_node;
mod races;
mod storage;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use sandlot_api::accounts::CreateAccount;
use sandlot_api::sandboxes::{ForkSandbox, Sandbox, Status};
use sandlot_api::{SandboxId, SnapshotId};
use sandlot_node::{Origin, Resources};
use tempfile::TempDir;

use self::fake_node::FakeNode;
use crate::{Caller, Control, Result, Settings};
use sandlot_accounts::ledger;
use sandlot_core::clock;
use sandlot_sandboxes::{FORK_PREFIX, LiveSandbox, Plan, SandboxImage, SandboxRecord, Spec};
use sandlot_store as store;

const ADMIN_KEY: &str = "the-admin-key-of-these-tests";
const PATIENCE: Duration = Duration::from_secs(60);

/// What outlives a daemon: its directory and its node's guests.
struct Machine {
    directory: TempDir,
    node: Arc<FakeNode>,
}

/// One run of the server, and a metered account's key to it.
#[derive(Clone)]
struct Daemon {
    control: Arc<Control>,
    admin: Caller,
    user: Caller,
    key: String,
}

impl Machine {
    fn new() -> Self {
        // In memory where there is a place for that, since these tests sync often.
        let directory = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        Self { node: Arc::new(FakeNode::new(directory.path())), directory }
    }

    async fn settings(&self) -> Settings {
        let database = store::testing::settings(self.directory.path()).await.unwrap();
        Settings { admin_key: Some(ADMIN_KEY.into()), database, ..Settings::default() }
    }

    async fn open(&self) -> Result<Arc<Control>> {
        let control = Control::on_single_host(&self.settings().await, self.node.clone()).await?;
        control.start().await?;
        Ok(control)
    }

    async fn start(&self, credit_usd: f64) -> Daemon {
        let control = self.open().await.unwrap();
        let admin = control.accounts.authenticate(ADMIN_KEY).await.unwrap();
        let account = CreateAccount { name: "user".into(), credit_usd: Some(credit_usd), ..Default::default() };
        let key = control.reports.create_account(&admin, account, None).await.unwrap().value.key;
        Daemon { user: control.accounts.authenticate(&key).await.unwrap(), control, admin, key }
    }

    async fn restart(&self, key: &str) -> Daemon {
        self.node.heal();
        let control = self.open().await.unwrap();
        let (admin, user) = (
            control.accounts.authenticate(ADMIN_KEY).await.unwrap(),
            control.accounts.authenticate(key).await.unwrap(),
        );
        Daemon { control, admin, user, key: key.to_owned() }
    }

    /// Runs `life` in a runtime of its own and then drops every task where it stands, as `kill -9` would.
    fn until_killed<T>(&self, life: impl Future<Output = T>) -> T {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(life)
    }

    /// The node holds what the records say and nothing else, and the books balance.
    async fn assert_consistent(&self, daemon: &Daemon) {
        let records = daemon.records().await;
        let with = |status| records.iter().filter(move |record| record.status == status);
        assert_eq!(with(Status::Provisioning).count() + with(Status::Deleting).count(), 0);
        assert_eq!(self.node.guests(), with(Status::Running).map(|record| record.id.to_string()).collect());

        let named = store::query_scalar("SELECT id FROM snapshots").fetch_all(daemon.control.services.store.reader());
        let mut snapshots: BTreeSet<String> = named.await.unwrap().into_iter().collect();
        snapshots.extend(with(Status::Paused).map(|record| record.pause_snapshot.as_ref().unwrap().to_string()));
        // A fork's snapshot is deleted after the reply.
        until(async || !self.node.snapshots().difference(&snapshots).any(|id| id.starts_with(FORK_PREFIX))).await;
        assert_eq!(self.node.snapshots(), snapshots);

        let account = daemon.control.reports.get_account(&daemon.admin, daemon.user.account().unwrap()).await.unwrap();
        assert_eq!(account.active_sandboxes as usize, with(Status::Running).count() + with(Status::Paused).count());
        daemon.assert_books_balance(&records).await;
    }
}

impl Daemon {
    async fn plan(&self) -> Plan {
        let id: sandlot_image::ImageId = "0".repeat(64).parse().unwrap();
        let image = serde_json::json!({"name": "fake", "id": id, "env": {}, "user": "user", "workdir": "/"});
        let image: SandboxImage = serde_json::from_value(image).unwrap();
        let resources = Resources { cpus: 2, memory_mib: 4096, disk_gib: 10 };
        let owner = self.control.accounts.owner(&self.user, None).await.unwrap();
        Plan::new(owner, Spec::new(image, "small".into(), resources))
    }

    async fn launch(&self, plan: Plan) -> Result<Arc<LiveSandbox>> {
        let origin = Origin::Image { id: plan.spec.image.id.clone(), resources: plan.spec.resources };
        self.control.sandboxes.launch(plan, origin).await
    }

    async fn create(&self) -> Result<Arc<LiveSandbox>> {
        self.launch(self.plan().await).await
    }

    /// Stops the background work, and waits for the operations under way.
    async fn finish_tasks(&self) {
        let tasks = &self.control.services.tasks;
        tasks.begin_shutdown();
        tokio::time::timeout(PATIENCE, tasks.finish(Duration::MAX)).await.expect("an operation never ended");
    }

    async fn fork(&self, id: &SandboxId, count: u32, key: Option<&str>) -> Result<Vec<Sandbox>> {
        let request = ForkSandbox { count: Some(count), ..Default::default() };
        Ok(self.control.sandboxes.fork_sandbox(&self.user, id, request, key).await?.value)
    }

    async fn snapshot(&self, id: &SandboxId) -> Result<SnapshotId> {
        Ok(self.control.snapshots.create_snapshot(&self.user, id, Default::default()).await?.id)
    }

    async fn get(&self, id: &SandboxId) -> Sandbox {
        self.control.sandboxes.get_sandbox(&self.user, id).await.unwrap()
    }

    async fn records(&self) -> Vec<SandboxRecord> {
        let records = store::query_as("SELECT * FROM sandboxes ORDER BY ordinal");
        records.fetch_all(self.control.services.store.reader()).await.unwrap()
    }

    async fn balance(&self) -> i64 {
        ledger::balance(self.control.services.store.reader(), self.user.account().unwrap()).await.unwrap()
    }

    /// Moves the sandbox's past back, as if this much more time had gone by.
    async fn age(&self, live: &Arc<LiveSandbox>, by: Duration) -> Result<()> {
        let earlier = |moment: Option<i64>| moment.map(|moment| moment - clock::millis(by));
        let aged = self.control.sandboxes.change(live, |record| {
            let SandboxRecord { ready_at, clock_stopped_at, kept_until, meter, .. } = record;
            for moment in [ready_at, clock_stopped_at, kept_until, &mut meter.running_since] {
                *moment = earlier(*moment);
            }
            Ok(())
        });
        aged.await
    }

    async fn assert_books_balance(&self, records: &[SandboxRecord]) {
        let reader = self.control.services.store.reader();
        let entries = store::query_as("SELECT amount, balance, sandbox_id FROM ledger ORDER BY number");
        let entries: Vec<(i64, i64, Option<String>)> = entries.fetch_all(reader).await.unwrap();
        let (mut sum, mut paid) = (0, BTreeMap::new());
        for (amount, balance, sandbox) in entries {
            sum += amount;
            assert!(balance == sum && balance >= 0);
            *paid.entry(sandbox).or_insert(0) -= amount;
        }
        paid.remove(&None);
        for record in records {
            let paid = paid.remove(&Some(record.id.to_string())).unwrap_or(0);
            assert_eq!(paid, record.meter.reserved);
            if record.ended_at.is_some() {
                assert_eq!(paid, record.meter.price(record.meter.ran));
            }
        }
        assert!(paid.is_empty(), "credit was taken for sandboxes that have no record: {paid:?}");
        let used: i64 = store::query_scalar("SELECT CAST(COALESCE(SUM(cost), 0) AS BIGINT) FROM daily_usage")
            .fetch_one(reader)
            .await
            .unwrap();
        assert_eq!(used, records.iter().map(|record| record.meter.price(record.meter.ran)).sum::<i64>());
    }
}

pub(crate) fn image_store(directory: &std::path::Path) -> Arc<sandlot_image::Store> {
    let settings =
        sandlot_image::Settings { cache_dir: directory.join("cache"), data_dir: directory.into(), agent: &[] };
    Arc::new(sandlot_image::Store::open(settings).unwrap())
}

async fn until(condition: impl AsyncFn() -> bool) {
    let waiting = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(PATIENCE, waiting).await.expect("the condition never held");
}
