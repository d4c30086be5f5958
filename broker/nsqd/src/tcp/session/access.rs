//! What a client must have shown before its commands run: TLS, and an auth server's grants.

use nsq_protocol::{
    ChannelName, Command, ErrorCode, ProtocolError, TopicName, frame, identify::AuthLabels,
};
use serde::Serialize;
use tokio_rustls::rustls::ServerConnection;

use super::Session;
use crate::{
    auth::{Caller, Grants},
    options::TlsRequired,
    tls,
};

pub(super) struct Credentials {
    secret: Vec<u8>,
    grants: Grants,
    /// Looked at once for each run of commands.
    pub expired: bool,
    /// Producers mostly repeat one topic, which then needs no second match.
    publishes_to: Option<TopicName>,
}

#[derive(Serialize)]
struct Response<'a> {
    identity: &'a str,
    identity_url: &'a str,
    permission_count: usize,
}

impl Credentials {
    pub fn check_expiry(&mut self) {
        self.expired = self.grants.is_expired();
    }
}

impl Session {
    pub fn note_tls(&mut self, connection: Option<&ServerConnection>) {
        self.identity.labels.tls = connection.map(tls::labels);
    }

    pub(super) fn lacks_tls(&self) -> bool {
        self.broker.options.tls.required != TlsRequired::No && self.identity.labels.tls.is_none()
    }

    #[inline]
    pub(super) fn needs_new_grants(&self, command: &Command<'_>) -> bool {
        self.credentials.as_ref().is_some_and(|it| it.expired)
            && matches!(
                command,
                Command::Publish(_) | Command::Subscribe(_) | Command::CreateTopic { .. }
            )
    }

    /// With no channel, whether it may publish.
    #[inline]
    pub(super) fn authorize(
        &mut self,
        verb: &str,
        topic: &TopicName,
        channel: Option<&ChannelName>,
    ) -> Result<(), ProtocolError> {
        if self.broker.auth.is_none() {
            return Ok(());
        }
        let Some(Credentials { grants, publishes_to, .. }) = self.credentials.as_deref_mut() else {
            return Err(ErrorCode::AuthFirst.because(format_args!("AUTH required before {verb}")));
        };
        match channel {
            None if publishes_to.as_ref() == Some(topic) => {}
            None if grants.may_publish(topic) => *publishes_to = Some(topic.clone()),
            Some(channel) if grants.may_subscribe(topic, channel) => {}
            _ => {
                let channel = channel.map_or("", ChannelName::as_str);
                return Err(ErrorCode::Unauthorized
                    .because(format_args!("AUTH failed for {verb} on \"{topic}\" \"{channel}\"")));
            }
        }
        Ok(())
    }

    pub async fn authenticate(
        &mut self,
        secret: Vec<u8>,
        tls: Option<&ServerConnection>,
        out: &mut Vec<u8>,
    ) {
        if self.credentials.is_some() {
            return self.fail(ErrorCode::Invalid.because("AUTH already set"));
        }
        match self.fetch_grants(secret, tls).await {
            Ok(grants) if grants.count() > 0 => {
                let response = Response {
                    identity: &grants.identity,
                    identity_url: &grants.identity_url,
                    permission_count: grants.count(),
                };
                let json = serde_json::to_vec(&response).expect("plain fields serialize");
                frame::put_response(out, &json);
            }
            Ok(_) => self.fail(ErrorCode::Unauthorized.because("AUTH no authorizations found")),
            Err(error) => self.fail(error),
        }
    }

    pub async fn renew_grants(&mut self, tls: Option<&ServerConnection>) {
        let secret = self.credentials.take().expect("only grants expire").secret;
        if let Err(error) = self.fetch_grants(secret, tls).await {
            self.fail(error);
        }
    }

    async fn fetch_grants(
        &mut self,
        secret: Vec<u8>,
        tls: Option<&ServerConnection>,
    ) -> Result<&Grants, ProtocolError> {
        let auth = self.broker.auth.as_ref();
        let auth = auth.ok_or_else(|| ErrorCode::AuthDisabled.because("AUTH disabled"))?;
        let common_name = tls.map(tls::common_name).unwrap_or_default();
        let caller = Caller { ip: self.address.ip(), tls: tls.is_some(), common_name, secret };
        let grants =
            auth.ask(&caller).await.map_err(|error| ErrorCode::AuthFailed.because(error))?;
        self.identity.labels.auth = Some(AuthLabels {
            identity: grants.identity.clone(),
            identity_url: grants.identity_url.clone(),
        });
        let credentials =
            Credentials { secret: caller.secret, grants, expired: false, publishes_to: None };
        Ok(&self.credentials.insert(Box::new(credentials)).grants)
    }
}
