//! What the changes of one transaction mean for credit and usage.
//!
//! These rows are the ones that an account's sandboxes contend for. So they are collected while the transaction does
//! its other work, and written at its end, in one order for all so that two cannot deadlock.

use sandlot_api::{AccountId, SandboxId};
use sandlot_core::Result;
use sandlot_store::Transaction;

use crate::Owner;
use crate::ledger::{self, Reason};
use crate::money::Micros;
use crate::usage::{self, DayShare};

#[derive(Default)]
#[must_use]
pub struct Charges {
    usage: Vec<(Owner, DayShare)>,
    credit: Vec<(AccountId, SandboxId, Micros)>,
}

impl Charges {
    pub fn add_usage(&mut self, owner: &Owner, share: DayShare) {
        self.usage.push((owner.clone(), share));
    }

    /// Takes credit for a sandbox. A negative amount gives it back.
    pub fn reserve(&mut self, account: &AccountId, sandbox: &SandboxId, amount: Micros) {
        self.credit.push((account.clone(), sandbox.clone(), amount));
    }

    /// Fails if an account cannot pay. Commit right after it.
    pub async fn write(mut self, transaction: &mut Transaction) -> Result<()> {
        self.usage.sort_by_cached_key(|(owner, share)| (owner.account.clone(), owner.project.clone(), share.day));
        for (owner, share) in self.usage {
            usage::add(transaction, &owner, share).await?;
        }
        self.credit.sort_by(|(one, ..), (other, ..)| one.cmp(other));
        for (account, sandbox, amount) in self.credit {
            ledger::post(transaction, &account, -amount, Reason::Sandbox(&sandbox)).await?;
        }
        Ok(())
    }
}
