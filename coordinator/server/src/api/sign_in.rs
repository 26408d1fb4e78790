//! The calls by which a person gets a token. They need none.

use hectare_proto::cluster::sign_in_server::SignIn;
use hectare_proto::cluster::{Renewal, SignInAnswer, SignInAttempt, SignInRequest, SignedIn};
use tonic::{Request, Response};

use super::{Api, Reply};

#[tonic::async_trait]
impl SignIn for Api {
    async fn begin(&self, request: Request<SignInRequest>) -> Reply<SignInAttempt> {
        self.parts.sign_in.begin(request.into_inner().redirect_uri).await.map(Response::new)
    }

    async fn finish(&self, request: Request<SignInAnswer>) -> Reply<SignedIn> {
        self.parts.sign_in.finish(request.into_inner()).await.map(Response::new)
    }

    async fn renew(&self, request: Request<Renewal>) -> Reply<SignedIn> {
        self.parts.sign_in.renew(request.into_inner().refresh_token).await.map(Response::new)
    }
}
