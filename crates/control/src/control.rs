//! Makes each feature from those below it.

use std::sync::Arc;

use sandlot_accounts::{Accounts, AuditTrail};
use sandlot_core::{Result, Tasks};
use sandlot_node::Node;
use sandlot_peers::{Peers, SingleHost};
use sandlot_sandboxes::{Sandboxes, Services};
use sandlot_store::{Role, Store};

use crate::build_sandbox::BuildSandboxes;
use crate::creation::Creation;
use crate::e2b::{E2bGrants, E2bSandboxes, E2bSecrets, E2bTemplates};
use crate::executions::Executions;
use crate::files::Files;
use crate::images::Images;
use crate::interpreter::Interpreter;
use crate::network::{Network, Policies};
use crate::previews::Previews;
use crate::processes::Processes;
use crate::reports::Reports;
use crate::settings::Settings;
use crate::snapshots::Snapshots;
use crate::templates::Templates;
use crate::terminals::Terminals;
use crate::tunnels::Tunnels;
use crate::volumes::Volumes;

/// Every feature, for the doors to call. It has no rules of its own, and no feature holds it.
pub struct Control {
    pub services: Services,
    pub accounts: Arc<Accounts>,
    pub audit: Arc<AuditTrail>,
    pub sandboxes: Arc<Sandboxes>,
    pub network: Arc<Network>,
    pub executions: Arc<Executions>,
    pub files: Files,
    pub processes: Arc<Processes>,
    pub terminals: Terminals,
    pub tunnels: Tunnels,
    pub interpreter: Interpreter,
    pub previews: Arc<Previews>,
    pub snapshots: Arc<Snapshots>,
    pub templates: Arc<Templates>,
    pub images: Arc<Images>,
    pub volumes: Arc<Volumes>,
    pub creation: Creation,
    pub reports: Reports,
    pub e2b_sandboxes: Arc<E2bSandboxes>,
    pub e2b_secrets: E2bSecrets,
    pub e2b_templates: Arc<E2bTemplates>,
    pub e2b_grants: E2bGrants,
    pub e2b_files: Files,
}

impl Control {
    /// Opens the database of a server with no peers. Call [`Self::start`] next.
    pub async fn on_single_host(settings: &Settings, node: Arc<dyn Node>) -> Result<Arc<Self>> {
        settings.check()?;
        let (store, tasks) = (Store::open(&settings.database, Role::Server).await?, Tasks::default());
        let peers = SingleHost::open(&settings.database.data_dir, store.clone(), tasks.clone(), node.images()).await?;
        Self::new(settings, node, store, Arc::new(peers), tasks).await
    }

    pub(crate) async fn new(
        settings: &Settings,
        node: Arc<dyn Node>,
        store: Store,
        peers: Arc<dyn Peers>,
        tasks: Tasks,
    ) -> Result<Arc<Self>> {
        let accounts = Accounts::open(store.clone(), peers.clone(), tasks.clone(), settings.admin_key()).await?;
        let audit = AuditTrail::new(store.clone(), tasks.clone(), settings.sandboxes.retention);
        let services = Services { store, node, peers, accounts: accounts.clone(), tasks };
        let policies = Policies::open(&services, settings.local_ports.clone()).await?;
        let sandboxes = Sandboxes::new(&services, settings.sandboxes.clone(), policies.clone());

        let network = Network::new(&services, &sandboxes, &policies);
        let executions = Executions::new(&services, &sandboxes, &network, settings.sandboxes.retention);
        let files = Files::new(&sandboxes);
        let processes = Processes::new(&sandboxes, &executions);
        let terminals = Terminals::new(&sandboxes, &processes);
        let tunnels = Tunnels::new(&sandboxes);
        let interpreter = Interpreter::new(&sandboxes);
        let previews = Previews::new(&services, &sandboxes);
        let snapshots = Snapshots::new(&services, &sandboxes, &executions);
        let builders = BuildSandboxes::new(&services, &sandboxes, &policies);
        let templates = Templates::new(&services, &sandboxes, &builders);
        let images = Images::new(&services, &sandboxes, &policies, &builders, &templates);
        let volumes = Volumes::new(&services, &sandboxes);
        let creation = Creation::new(&services, &sandboxes, &policies, &snapshots, &images, &volumes);
        let reports = Reports::new(&services, &sandboxes);
        let (e2b_sandboxes, e2b_secrets) = (E2bSandboxes::new(&services, &sandboxes), E2bSecrets::new(&services));
        let (e2b_templates, e2b_grants) =
            (E2bTemplates::new(&services, &sandboxes, &images), E2bGrants::new(&services));
        let e2b_files = Files::overriding_permissions(&sandboxes);
        Ok(Arc::new(Self {
            services,
            accounts,
            audit,
            sandboxes,
            network,
            executions,
            files,
            processes,
            terminals,
            tunnels,
            interpreter,
            previews,
            snapshots,
            templates,
            images,
            volumes,
            creation,
            reports,
            e2b_sandboxes,
            e2b_secrets,
            e2b_templates,
            e2b_grants,
            e2b_files,
        }))
    }

    /// Squares the records with what the node holds, and begins the background work. A feature of another crate must
    /// be made before this, or it would miss the sandboxes that end here.
    pub async fn start(&self) -> Result<()> {
        self.sandboxes.start().await?;
        self.accounts.start();
        self.audit.start();
        Ok(())
    }
}
