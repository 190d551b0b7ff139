//! Ballista's codec, with our node added.

use std::sync::Arc;

use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion_proto::physical_plan::{
    DefaultPhysicalExtensionCodec, PhysicalExtensionCodec, PhysicalProtoConverterExtension,
};

use crate::task_exec::{AdaptiveTaskExec, Codec, Plan};

const TASK_NODE: &[u8] = b"datafusion-aqe:task";

#[derive(Debug)]
pub(crate) struct JobCodec {
    ballista: BallistaPhysicalExtensionCodec,
    /// For the plans inside tasks, which only a client and an executor see.
    pub users: Codec,
}

impl JobCodec {
    pub fn new(users: Option<Codec>) -> Self {
        Self {
            ballista: BallistaPhysicalExtensionCodec::default(),
            users: users.unwrap_or_else(|| Arc::new(DefaultPhysicalExtensionCodec {})),
        }
    }
}

impl PhysicalExtensionCodec for JobCodec {
    fn try_decode(
        &self,
        buf: &[u8],
        inputs: &[Plan],
        ctx: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        if buf == TASK_NODE {
            return AdaptiveTaskExec::over(inputs, &self.users);
        }
        self.ballista.try_decode(buf, inputs, ctx, converter)
    }

    fn try_encode(
        &self,
        node: Plan,
        buf: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        if node.is::<AdaptiveTaskExec>() {
            buf.extend(TASK_NODE);
            return Ok(());
        }
        self.ballista.try_encode(node, buf, converter)
    }
}
